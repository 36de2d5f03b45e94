//! Match conditions: their syntax, and their value as far as a [`Request`] decides it.
//!
//! Most of a real request is unknown here, which a CEL interpreter cannot express. So this follows the few forms that
//! exclusions are written in, and anything else is unknown.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::parser::PrattParser;
use serde_json::{Value, json};

use crate::request::Request;

/// The parser limits brackets, but not a chain such as `a + b + c`, each link of which takes stack.
const MAX_OPERATORS: usize = 500;

/// Parses an expression, or returns the parser's first error. One that is too long to parse safely counts as unknown.
pub(crate) fn parse(source: &str) -> Result<IdedExpr, String> {
    // Operator signs inside strings count too, which errs on the safe side.
    let signs = source.matches(['.', '[', '?', '+', '-', '*', '/', '%', '<', '>', '=']).count();
    if signs + source.matches("in").count() > MAX_OPERATORS {
        return Ok(IdedExpr::default());
    }
    // The API server's parser has the same settings.
    let parser = PrattParser::new().max_recursion_depth(250).enable_optional_syntax(true);
    parser.parse(source).map_err(|failure| failure.errors.first().map(|error| error.msg.clone()).unwrap_or_default())
}

/// Whether the condition is sure to keep the webhook from being called.
pub(crate) fn is_false(source: &str, request: &Request<'_>) -> bool {
    // Some of a cluster's own pods have annotations and some have none, and a condition must spare both.
    let cases = [false, request.resource == "pods"].map(|is_annotated| Case { request, is_annotated });
    parse(source).is_ok_and(|expression| cases.into_iter().all(|case| value(&expression, case) == Some(json!(false))))
}

/// Whether evaluating the condition is sure to fail, because it reads a field that this request does not have.
pub(crate) fn is_error(source: &str, request: &Request<'_>) -> bool {
    parse(source).is_ok_and(|expression| fails(&expression, Case { request, is_annotated: false }))
}

fn fails(expression: &IdedExpr, case: Case<'_>) -> bool {
    let Expr::Call(call) = &expression.expr else {
        let field = path(expression).filter(|path| path.first() == Some(&"request"));
        return field.and_then(|path| known_field(&path, case)).is_some_and(|known| known.is_null());
    };
    let operands = || call.target.as_deref().into_iter().chain(&call.args);
    match (call.func_name.as_str(), call.args.as_slice()) {
        // An operand that decides the result absorbs the error of another.
        (name @ (operators::LOGICAL_AND | operators::LOGICAL_OR), _) => {
            let undecided = Some(json!(name == operators::LOGICAL_AND));
            let (failing, rest): (Vec<_>, Vec<_>) = operands().partition(|operand| fails(operand, case));
            !failing.is_empty() && rest.into_iter().all(|operand| value(operand, case) == undecided)
        }
        (operators::CONDITIONAL, [test, first, second]) => match value(test, case) {
            Some(Value::Bool(truth)) => fails(if truth { first } else { second }, case),
            _ => fails(test, case),
        },
        _ => operands().any(|operand| fails(operand, case)),
    }
}

/// Whether the condition reads a field of `namespaceObject` without testing that for null.
pub(crate) fn reads_namespace_object(source: &str) -> bool {
    fn reads(expression: &IdedExpr) -> bool {
        match &expression.expr {
            Expr::Select(select) => {
                matches!(&select.operand.expr, Expr::Ident(name) if name == "namespaceObject") || reads(&select.operand)
            }
            Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).any(reads),
            Expr::Comprehension(all) => reads(&all.iter_range) || reads(&all.loop_step),
            Expr::List(list) => list.elements.iter().any(reads),
            _ => false,
        }
    }
    source.contains("namespaceObject") && !source.contains("null") && parse(source).is_ok_and(|it| reads(&it))
}

#[derive(Clone, Copy)]
struct Case<'a> {
    request: &'a Request<'a>,
    /// The object has annotations, although none that a webhook names.
    is_annotated: bool,
}

/// Evaluates an expression. None means that its value is unknown or an error, and a null is an empty optional.
fn value(expression: &IdedExpr, case: Case<'_>) -> Option<Value> {
    if let Some(known) = path(expression).and_then(|path| known_field(&path, case)) {
        // To read what is absent, other than as an optional, is an error.
        return Some(known).filter(|known| !known.is_null() || matches!(expression.expr, Expr::Call(_)));
    }
    match &expression.expr {
        Expr::Literal(LiteralValue::Boolean(truth)) => Some(json!(*truth.inner())),
        Expr::Literal(LiteralValue::String(text)) => Some(json!(text.inner())),
        Expr::List(list) => list.elements.iter().map(|item| value(item, case)).collect(),
        Expr::Select(select) if select.test => {
            let mut whole = path(&select.operand)?;
            whole.push(&select.field);

            let in_map = || Some(value(&select.operand, case)?.as_object()?.contains_key(&select.field));
            known_field(&whole, case).map(|known| !known.is_null()).or_else(in_map).map(Value::Bool)
        }
        Expr::Select(select) => value(&select.operand, case)?.get(&select.field).cloned(),
        Expr::Call(call) => result(call, case),
        _ => None,
    }
}

fn result(call: &CallExpr, case: Case<'_>) -> Option<Value> {
    let operands = call.target.as_deref().into_iter().chain(&call.args);
    let operands: Vec<_> = operands.map(|operand| value(operand, case)).collect();
    let logic = |decisive: bool| {
        let is_decided = operands.contains(&Some(json!(decisive)));
        (is_decided || operands.iter().all(|it| *it == Some(json!(!decisive)))).then_some(is_decided == decisive)
    };
    let truth = match (call.func_name.as_str(), operands.as_slice()) {
        (operators::LOGICAL_AND, _) => logic(false)?,
        (operators::LOGICAL_OR, _) => logic(true)?,
        (operators::LOGICAL_NOT, [Some(Value::Bool(truth))]) => !truth,
        (operators::EQUALS, [Some(left), Some(right)]) => left == right,
        (operators::NOT_EQUALS, [Some(left), Some(right)]) => left != right,
        (operators::IN, [Some(item), Some(Value::Array(items))]) => items.contains(item),
        (operators::IN, [Some(Value::String(key)), Some(Value::Object(map))]) => map.contains_key(key),
        ("startsWith", [Some(Value::String(text)), Some(Value::String(part))]) => text.starts_with(part),
        ("endsWith", [Some(Value::String(text)), Some(Value::String(part))]) => text.ends_with(part),
        ("contains", [Some(Value::String(text)), Some(Value::String(part))]) => text.contains(part),
        ("hasValue", [Some(optional)]) => !optional.is_null(),
        ("orValue", [Some(Value::Null), chosen] | [chosen, _]) => return chosen.clone(),
        (operators::CONDITIONAL, [Some(Value::Bool(true)), chosen, _] | [Some(Value::Bool(false)), _, chosen]) => {
            return chosen.clone();
        }
        (operators::INDEX, [Some(map), Some(Value::String(key))]) => return map.get(key).cloned(),
        (operators::OPT_INDEX | operators::OPT_SELECT, [Some(map), Some(Value::String(key))]) => {
            return Some(map[key].clone());
        }
        _ => return None,
    };
    Some(Value::Bool(truth))
}

/// Splits a field access such as `a.b.?c` into its names.
fn path(expression: &IdedExpr) -> Option<Vec<&str>> {
    let (parent, field): (&IdedExpr, &str) = match &expression.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) if !select.test => (&select.operand, &select.field),
        Expr::Call(call) if call.func_name == operators::OPT_SELECT => match call.args.as_slice() {
            [parent, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] => (parent, field.inner()),
            _ => return None,
        },
        _ => return None,
    };
    let mut names = path(parent)?;
    names.push(field);
    Some(names)
}

/// Returns the value of a field that the request decides. A null means that the field is absent.
fn known_field(path: &[&str], Case { request, is_annotated }: Case<'_>) -> Option<Value> {
    // The API server leaves out a field whose value is the empty string.
    let present = |text: &str| Some(json!((!text.is_empty()).then_some(text)));
    let has_object = matches!(request.operation, "CREATE" | "UPDATE");
    match path {
        ["request", "operation"] => present(request.operation),
        ["request", "namespace"] => present(request.namespace),
        ["request", "subResource"] => present(request.subresource),
        ["request", "resource" | "requestResource", "group"] => Some(json!(request.group)),
        ["request", "resource" | "requestResource", "version"] => present(request.version),
        ["request", "resource" | "requestResource", "resource"] => present(request.resource),
        ["request", "kind" | "requestKind", "kind"] | ["object", "kind"] if request.subresource.is_empty() => {
            [("pods", "Pod"), ("leases", "Lease")].iter().find(|(it, _)| *it == request.resource).map(|it| json!(it.1))
        }
        ["request", "userInfo", "groups"] => request.user_groups.map(|groups| json!(groups)),
        ["object", "metadata", "namespace"] if has_object && request.resource != "namespaces" => {
            present(request.namespace)
        }
        ["object", "metadata", "labels"] if has_object => {
            let labels = request.objects.first()?;
            // A controller's pods always have labels, although none that matter here.
            Some(if labels.is_empty() && request.resource != "pods" {
                Value::Null
            } else {
                labels.iter().copied().collect()
            })
        }
        ["object", "metadata", "annotations"] if has_object => Some(if is_annotated { json!({}) } else { Value::Null }),
        _ => None,
    }
}
