//! Runs every rule on the configurations and WebhookSets in some files, and gives each finding its line.

mod manifest;
mod set;
mod tenant;
mod variants;

use std::collections::BTreeMap;
use std::io::Read;

use hookherd_api::{Acknowledge, Kind, TenantSelectors};
use hookherd_manifest::render::StandIns;
use hookherd_rules::{Finding, Level, NO_CA, Rule, Subject, between};
use jiff::Timestamp;
use serde_json::Value;

use crate::read::{self, Contents, Error, Node, Position};

static SYNTAX: Rule = Rule::new(
    "syntax",
    Level::Error,
    "The text cannot be read as YAML or JSON: it has an indented or missing `---`, a key twice with different values, a \
     template that was never rendered, or more than a limit allows. What cannot be read is not checked.",
    "correct the line; a `---` starts in the first column, and a template is rendered first",
);

static AMBIGUOUS_VALUE: Rule = Rule::new(
    "ambiguous-value",
    Level::Error,
    "The line is valid YAML, and kubectl does not read it as it looks: a number with a leading zero, a label without a value in \
     a selector, a key that is a boolean, or a key with an invisible character.",
    "write it as the message says",
);

/// Lists every rule, with the errors first.
pub fn rules() -> Vec<&'static Rule> {
    let mut rules: Vec<_> =
        [&SYNTAX, &AMBIGUOUS_VALUE].into_iter().chain(hookherd_rules::rules()).chain(set::RULES).collect();
    rules.sort_by_key(|rule| rule.level);
    rules
}

/// A finding in a file.
#[derive(Debug)]
pub struct Report {
    pub rule: &'static Rule,
    /// This is the rule's own level, or `Info` if the finding is acknowledged.
    pub level: Level,
    pub file: String,
    pub line: u64,
    /// This is the text of that line.
    pub source: String,
    pub configuration: Option<String>,
    pub webhook: Option<String>,
    pub message: String,
}

struct File {
    name: String,
    text: String,
    contents: Contents,
    /// This says why reading stopped early.
    error: Option<Error>,
}

/// A manifest or a set, with what was found in it.
struct Document {
    /// These are a set's selectors. Documents with equal selectors end up in the same clusters.
    tenants: Option<TenantSelectors>,
    configurations: Vec<Configuration>,
    /// These findings are about no single configuration, and their paths start at the document's root.
    findings: Vec<Finding>,
    acknowledge: Vec<Acknowledge>,
    stand_ins: StandIns,
    /// These are a set's configurations as some tenants have them, with only the findings that those bring.
    variants: Vec<Configuration>,
    cured: variants::Cured,
}

/// A configuration as an API server would get it.
struct Configuration {
    kind: Kind,
    object: Value,
    /// This is a JSON pointer to the configuration in its document.
    root: String,
    findings: Vec<Finding>,
}

impl Configuration {
    fn subject(&self) -> Subject<'_> {
        Subject::of(self.kind, &self.object)
    }
}

impl Document {
    fn of(configurations: Vec<Configuration>, findings: Vec<Finding>) -> Self {
        Self {
            tenants: None,
            configurations,
            findings,
            acknowledge: Vec::new(),
            stand_ins: StandIns::default(),
            variants: Vec::new(),
            cured: Default::default(),
        }
    }
}

fn finding(rule: &'static Rule, path: impl Into<String>, message: impl Into<String>) -> Finding {
    Finding { rule, webhook: String::new(), path: path.into(), message: message.into() }
}

#[derive(Default)]
pub struct Files(Vec<File>);

impl Files {
    /// Fails only if `input` cannot be read, or is too large. A mistake on some line becomes a report.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<(), Error> {
        let text = read::text(name, input);
        let mut contents = Contents::default();
        let (error, text) = match text {
            Ok(text) => (contents.parse(name, &text).err(), text),
            Err(error) if error.at.line.is_some() => (Some(error), String::new()),
            Err(error) => return Err(error),
        };
        self.0.push(File { name: name.to_owned(), text, contents, error });
        Ok(())
    }

    /// Counts the configurations and the sets.
    pub fn count(&self) -> usize {
        self.0.iter().map(|file| file.contents.manifests.len() + file.contents.sets.len()).sum()
    }

    /// Whether the files hold no document of any kind.
    pub fn is_empty(&self) -> bool {
        self.count() == 0 && self.0.iter().all(|file| file.contents.others.is_empty() && file.error.is_none())
    }

    /// Runs every rule. The reports are ordered by file, and then by line.
    pub fn check(&self, now: Timestamp) -> Vec<Report> {
        let mut reports: Vec<Vec<Report>> =
            self.0.iter().map(|file| file.error.iter().map(syntax_report).collect()).collect();
        let mut documents = Vec::new();
        for (index, file) in self.0.iter().enumerate() {
            let manifests = file.contents.manifests.iter().map(|manifest| (&manifest.node, Some(manifest)));
            for (node, manifest) in manifests.chain(file.contents.sets.iter().map(|node| (node, None))) {
                let ambiguities = node.ambiguities().into_iter().map(|fault| fault.in_file(&file.name));
                reports[index].extend(ambiguities.map(|Error { at, cause }| report(&AMBIGUOUS_VALUE, at, cause)));
                match (node.to_json(), manifest) {
                    (Ok(object), Some(manifest)) => {
                        documents.push((index, node, manifest::check(manifest, object, now)))
                    }
                    (Ok(object), None) => documents.push((index, node, set::check(&object, now))),
                    (Err(fault), _) => reports[index].push(syntax_report(&fault.in_file(&file.name))),
                }
            }
        }
        add_findings_between(documents.iter_mut().map(|(.., document)| document).collect());
        for (index, node, mut document) in documents {
            variants::finish(&mut document);
            set::add_unused_acknowledgements(&mut document);
            reports[index].extend(locate(&document, node, &self.0[index].name));
        }
        for (file, reports) in self.0.iter().zip(&mut reports) {
            let lines: Vec<_> = file.text.lines().collect();
            reports.sort_by_key(|report| (report.line, report.level));
            for report in reports {
                let line = usize::try_from(report.line).ok().and_then(|it| lines.get(it.checked_sub(1)?));
                report.source = line.map_or("", |line| &line[..line.floor_char_boundary(MAX_SOURCE)]).to_owned();
            }
        }
        reports.into_iter().flatten().collect()
    }
}

/// The index of each `acknowledge` entry of a set that has no effect, and why.
pub(crate) fn unused_acknowledgements(set: &Value, now: Timestamp) -> Vec<(String, String)> {
    let mut document = set::check(set, now);
    add_findings_between(vec![&mut document]);
    variants::finish(&mut document);
    set::add_unused_acknowledgements(&mut document);
    let entry = |it: Finding| Some((it.path.strip_prefix("/spec/acknowledge/")?.to_owned(), it.message));
    document.findings.into_iter().filter_map(entry).collect()
}

/// A quoted line is cut to this many bytes, because one line may be a whole JSON document.
const MAX_SOURCE: usize = 120;

fn report(rule: &'static Rule, at: Position, message: String) -> Report {
    let file = at.file;
    let line = at.line.unwrap_or(1);
    let source = String::new();
    Report { rule, level: rule.level, file, line, source, configuration: None, webhook: None, message }
}

fn syntax_report(error: &Error) -> Report {
    report(&SYNTAX, error.at.clone(), error.cause.clone())
}

fn add_findings_between(mut documents: Vec<&mut Document>) {
    while let Some(tenants) = documents.first().map(|document| document.tenants.clone()) {
        let together = documents.extract_if(.., |document| document.tenants == tenants);
        let mut together: Vec<&mut Configuration> =
            together.flat_map(|document| &mut document.configurations).collect();
        for (index, finding) in between(&together.iter().map(|it| it.subject()).collect::<Vec<_>>()) {
            together[index].findings.push(finding);
        }
    }
}

fn locate(document: &Document, node: &Node, file: &str) -> Vec<Report> {
    let named = |name: &str| (!name.is_empty()).then(|| document.stand_ins.show(name));
    let located = |root: &str, finding: &Finding| {
        let at = node.position(file, &format!("{root}{}", finding.path));
        Report {
            webhook: named(&finding.webhook),
            ..report(finding.rule, at, document.stand_ins.show(&finding.message))
        }
    };
    let mut entries = BTreeMap::<_, Vec<_>>::new();
    for entry in &document.acknowledge {
        entries.entry(&entry.webhook).or_default().push(entry);
    }
    let mut reports: Vec<_> = document.findings.iter().map(|finding| located("", finding)).collect();
    for configuration in &document.configurations {
        let subject = configuration.subject();
        // One fix covers all of a configuration's webhooks without a CA, so they share a report.
        let (without_ca, others): (Vec<_>, Vec<_>) = configuration.findings.iter().partition(|it| *it.rule == NO_CA);
        for group in others.chunks(1).chain([without_ca.as_slice()]) {
            let Some(first) = group.first() else { continue };
            let mut report = Report { configuration: named(subject.name), ..located(&configuration.root, first) };
            if group.len() > 1 {
                report.message += &format!(", and the same goes for {} more in its configuration", group.len() - 1);
            }
            let accepting = |it: &&Finding| {
                let accepts = |entry: &&&Acknowledge| it.is_acknowledged(&subject, std::slice::from_ref(**entry));
                entries.get(&it.webhook)?.iter().find(accepts)
            };
            if let Some(entry) = group.iter().find_map(accepting) {
                report.level = Level::Info;
                report.message += &format!(" (acknowledged: {})", entry.reason);
            }
            reports.push(report);
        }
    }
    reports
}
