//! Evaluates a policy's CEL on one sample request, as far as that is possible without a cluster.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr};
use cel::{Context, Env, ExecutionError, IdedExpr, Value as Cel};
use hookherd_api::json::{list, text};
use serde_json::Value;

use crate::conditions;

/// Beside the operators, these functions mean to the `cel` crate what they mean to an API server. None of them can make a value
/// much larger than its arguments.
const FUNCTIONS: &str = "size contains startsWith endsWith matches string int uint double bool dyn hasValue value or orValue \
    lowerAscii upperAscii split trim substring indexOf lastIndexOf charAt";
/// The parameters and the authorizer are not among these.
const UNKNOWN_INPUTS: [&str; 3] = ["params", "authorizer", "variables"];
/// The loops and variables of one policy may go through this many values for one request. A sample pod has about a hundred.
const BUDGET: usize = 20_000;
const MAX_SOURCE: usize = 8 << 10;
/// The interpreter takes much stack for each level of an expression, so what lies deeper than this is unknown.
const MAX_DEPTH: usize = 32;
const SPEND: &str = "hookherd_spend";
const UNKNOWN: &str = "hookherd_unknown";
const VARIABLE: &str = "hookherd_variable_";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Is(bool),
    /// It reads a field of this name, which the sample does not have.
    Lacks(String),
    /// It compares or adds values of different types, divides by zero, or reads past the end of a list.
    Fails,
    Unknown,
}

pub(super) struct Evaluator<'a> {
    context: Context<'a, 'a>,
    /// By name, what came of each variable that has no value.
    failed: BTreeMap<String, Outcome>,
}

impl Evaluator<'_> {
    /// `inputs` has `object`, `oldObject`, `request` and `namespaceObject`.
    pub(super) fn new(inputs: &Value) -> Self {
        static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
            let mut env = Env::stdlib();
            // If this failed, the expressions that need it would be unknown.
            _ = env.add_extension(cel::extensions::strings);
            Arc::new(env)
        });
        let mut context = Context::with_env(ENV.clone());
        for (name, value) in inputs.as_object().into_iter().flatten() {
            context.add_variable_from_value(name, to_cel(value));
        }
        let spent = AtomicUsize::new(0);
        let spend = move |value: Cel| {
            let size = size(&value);
            let is_affordable = spent.fetch_add(size, Ordering::Relaxed) + size <= BUDGET;
            is_affordable.then_some(value).ok_or_else(|| ExecutionError::function_error(SPEND, "too costly"))
        };
        _ = context.add_function(SPEND, spend);
        Self { context, failed: BTreeMap::new() }
    }

    /// Evaluates a policy's `variables`, each of which may use those before it.
    pub(super) fn define(&mut self, variables: &Value) {
        for variable in list(variables) {
            let name = format!("{VARIABLE}{}", text(&variable["name"]));
            match self.value(text(&variable["expression"])) {
                Ok(value) => self.context.add_variable_from_value(name, value),
                Err(outcome) => _ = self.failed.insert(name, outcome),
            }
        }
    }

    pub(super) fn test(&self, source: &str) -> Outcome {
        match self.value(source) {
            Ok(Cel::Bool(truth)) => Outcome::Is(truth),
            Ok(_) => Outcome::Unknown,
            Err(outcome) => outcome,
        }
    }

    fn value(&self, source: &str) -> Result<Cel, Outcome> {
        let parsed = (source.len() <= MAX_SOURCE).then(|| conditions::parse(source).ok()).flatten();
        let mut expression = parsed.ok_or(Outcome::Unknown)?;
        let is_known = self.prepare(&mut expression, 0);
        charge(&mut expression);
        // What is unknown might have decided the result, and so absorbed an error.
        self.context.resolve(&expression).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if is_known => Outcome::Lacks(key.to_string()),
            ExecutionError::UndeclaredReference(name) if is_known => {
                self.failed.get(name.as_str()).cloned().unwrap_or(Outcome::Unknown)
            }
            error if is_known && is_of_operator(&error) => Outcome::Fails,
            _ => Outcome::Unknown,
        })
    }

    /// Makes an error of each part that cannot be evaluated here, and has each loop pay. Returns whether all parts are known.
    fn prepare(&self, expression: &mut IdedExpr, depth: usize) -> bool {
        if depth > MAX_DEPTH {
            expression.expr = Expr::Ident(UNKNOWN.to_owned());
            return false;
        }
        let is_supported = |name: &str| {
            !name.starts_with(char::is_alphabetic) || FUNCTIONS.split(' ').any(|function| function == name)
        };
        let children: Vec<&mut IdedExpr> = match &mut expression.expr {
            Expr::Select(select) if !select.test && select.operand.expr == Expr::Ident("variables".to_owned()) => {
                let name = format!("{VARIABLE}{}", select.field);
                let is_known = self.failed.get(&name) != Some(&Outcome::Unknown);
                expression.expr = Expr::Ident(name);
                return is_known;
            }
            Expr::Ident(name) => return !UNKNOWN_INPUTS.contains(&name.as_str()),
            Expr::Literal(_) => return true,
            Expr::Select(select) => vec![&mut select.operand],
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Call(call) if is_supported(&call.func_name) => {
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::Map(map) => {
                let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                entries.flatten().collect()
            }
            Expr::Comprehension(all) => {
                let is_known =
                    self.prepare(&mut all.iter_range, depth + 2) & self.prepare(&mut all.loop_step, depth + 1);
                charge(&mut all.iter_range);
                return is_known;
            }
            other => {
                *other = Expr::Ident(UNKNOWN.to_owned());
                return false;
            }
        };
        children.into_iter().fold(true, |is_known, child| self.prepare(child, depth + 1) & is_known)
    }
}

/// A function may have overloads in an API server that it lacks here. An operator has none.
fn is_of_operator(error: &ExecutionError) -> bool {
    use ExecutionError::*;
    match error {
        NoSuchOverload(overload) => !overload.function().starts_with(char::is_alphabetic),
        other => matches!(
            other,
            ValuesNotComparable(..)
                | UnsupportedBinaryOperator(..)
                | IndexOutOfBounds(_)
                | DivisionByZero(_)
                | RemainderByZero(_)
        ),
    }
}

fn charge(expression: &mut IdedExpr) {
    let args = vec![std::mem::take(expression)];
    expression.expr = Expr::Call(CallExpr { func_name: SPEND.to_owned(), target: None, args });
}

fn size(value: &Cel) -> usize {
    1 + match value {
        Cel::List(items) => items.iter().map(size).sum(),
        Cel::Map(map) => map.map.values().map(size).sum(),
        Cel::String(text) => text.len() / 16,
        Cel::Bytes(bytes) => bytes.len() / 16,
        Cel::Opaque(_) => {
            <&cel::objects::OptionalValue>::try_from(value).ok().and_then(|it| it.value()).map_or(0, size)
        }
        _ => 0,
    }
}

/// The crate's own conversion makes unsigned numbers, which an API server never has.
fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(truth) => Cel::Bool(*truth),
        Value::Number(number) => Cel::Int(number.as_i64().unwrap_or_default()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), to_cel(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_sample_decides_is_known() {
        let mut evaluator = Evaluator::new(&json!({"object": {"spec": {"replicas": 2, "images": ["A:1"]}}}));
        evaluator.define(&json!([
            {"name": "images", "expression": "object.spec.images.map(it, it.lowerAscii())"},
            {"name": "team", "expression": "object.team"},
            {"name": "limit", "expression": "params.limit"},
            {"name": "paused", "expression": "object.spec.?paused"},
        ]));
        for (source, outcome) in [
            ("object.spec.replicas + 1 <= 3", Outcome::Is(true)),
            ("variables.images.all(it, it.matches('^a:[0-9]$'))", Outcome::Is(true)),
            ("variables.paused.orValue(false)", Outcome::Is(false)),
            ("object.team == 'a'", Outcome::Lacks("team".into())),
            ("variables.team == 'a'", Outcome::Lacks("team".into())),
            ("!has(object.team) || variables.team == 'a'", Outcome::Is(true)),
            ("object.team == 'a' || variables.limit > 1", Outcome::Unknown),
            ("object.team == 'a' || quantity('1').isInteger()", Outcome::Unknown),
            ("quantity('1').isInteger() || object.spec.replicas == 2", Outcome::Is(true)),
            ("Object{spec: 1}", Outcome::Unknown),
            ("1 +", Outcome::Unknown),
            ("1 / 0 == 1", Outcome::Fails),
            ("object.spec.replicas <= '5'", Outcome::Fails),
            ("object.spec.images[0] <= 5", Outcome::Fails),
            ("object.spec.images[3] != ''", Outcome::Fails),
            ("object.spec.replicas <= 2.5 && 1u < object.spec.replicas", Outcome::Is(true)),
            ("object.spec.replicas <= params.limit", Outcome::Unknown),
            ("object.spec.images.indexOf('A:1') == 0", Outcome::Unknown),
        ] {
            assert_eq!(evaluator.test(source), outcome, "{source}");
        }
    }

    /// The controller passes in whatever a set holds, on a thread with an ordinary stack.
    #[test]
    fn no_expression_overflows_the_stack() {
        let evaluator = Evaluator::new(&json!({}));
        let shapes = [
            ("[1].all(x, ", ")"),
            ("[", "]"),
            ("size(", ")"),
            ("1+", ""),
            ("", ".b"),
            ("", ".map(x, x)"),
            ("{1:", "}"),
        ];
        for (depth, (open, close)) in [40, 80, 120, 245, 490].into_iter().flat_map(|depth| shapes.map(|it| (depth, it)))
        {
            let source = format!("{}1{}", open.repeat(depth), close.repeat(depth));
            assert_eq!(evaluator.test(&source), Outcome::Unknown, "{source}");
        }
        assert_eq!(evaluator.test(&format!("{}true", "false || ".repeat(200))), Outcome::Is(true));
    }

    #[test]
    fn what_would_never_end_is_unknown() {
        let loops = (0..30).fold("true".to_owned(), |inner, _| format!("[1,2,3,4,5,6,7,8,9].all(x, {inner})"));
        assert_eq!(Evaluator::new(&json!({})).test(&loops), Outcome::Unknown);
        let mut evaluator = Evaluator::new(&json!({}));
        evaluator.define(&json!([{"name": "v0", "expression": "'text'"}]));
        for index in 0..80 {
            let expression = format!("variables.v{index} + variables.v{index}");
            evaluator.define(&json!([{"name": format!("v{}", index + 1), "expression": expression}]));
        }
        assert_eq!(evaluator.test("size(variables.v80) > 0"), Outcome::Unknown);
    }
}
