//! How findings are shown.

use hookherd_testbed::Scratch;
use serde_json::{Value, json};

use super::{brief, findings, lint, served, set};
use crate::world::*;

const MANIFEST: &str = "\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: checks}
webhooks:
- name: check.example.com
  clientConfig: {url: 'https://hooks.example.com'}
  rules:
  - {apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [things]}
  admissionReviewVersions: [v1]
  sideEffects: None
";

#[test]
fn each_format_has_the_file_and_line_and_the_exit_status_follows_the_levels() {
    let bad = MANIFEST.replace("[example.com]", "['']").replace("things", "pods");
    let text = lint(&bad, &["in put.yaml", "-"]);
    let error = ":8: error: webhook check.example.com fails closed and intercepts CREATE of pods in kube-system";
    let said = [
        &format!("in put.yaml{error}"),
        &format!("<stdin>{error}"),
        "8 |   - {apiGroups: ['']",
        "values: [kube-system]",
    ];
    assert_says(&text.stdout, &said);
    assert_eq!((text.code, text.stderr.as_str()), (Some(1), "2 objects: 2 errors, 2 warnings, 0 acknowledged\n"));
    let warning = json!({
        "rule": "no-ca", "level": "warning", "file": "<stdin>", "line": 6, "configuration": "checks",
        "webhook": "check.example.com", "message": "webhook check.example.com has no CA",
    });
    assert_eq!(findings(MANIFEST), [warning]);
    assert_eq!(lint(MANIFEST, &["-", "--strict"]).code, Some(1));
    assert_eq!(lint(&served(json!({})).to_string(), &["-", "--strict", "-o=json"]).ok().stdout, "[]\n");

    let sarif: Value = serde_json::from_str(&lint(&bad, &["in put.yaml", "-o=sarif"]).stdout).unwrap();
    let (run, result) = (&sarif["runs"][0], &sarif["runs"][0]["results"][1]);
    let place = json!({"artifactLocation": {"uri": "in%20put.yaml"}, "region": {"startLine": 8}});
    assert_eq!((&result["locations"][0]["physicalLocation"], &result["level"]), (&place, &json!("error")));
    assert_eq!(
        run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize]["id"],
        "intercepts-kube-system"
    );

    assert_says(&lint(&bad, &["-", "-o=sarif"]).stdout, &[r#""uri": "stdin""#]);

    let set = serde_saphyr::to_string(&set(serde_saphyr::from_str(&bad).unwrap(), json!({}))).unwrap();
    let error = findings(&set).into_iter().find(|it| it["level"] == "error").unwrap();
    assert_says(set.lines().nth(error["line"].as_u64().unwrap() as usize - 1).unwrap(), &["- apiGroups:"]);

    assert_says(&lint("kind: Service", &["-"]).ok().stderr, &["found no webhook configuration"]);
    assert_eq!(
        [lint("", &["-"]).code, lint(MANIFEST, &["-", "absent"]).code, lint(MANIFEST, &["."]).code],
        [Some(2); 3]
    );
}

#[test]
fn a_slip_in_the_yaml_is_named_by_line_and_other_files_are_still_checked() {
    for (text, line, words) in [
        (format!("{MANIFEST}  ---\n{MANIFEST}"), 11, "this `---` is indented"),
        // These two are valid YAML, in which the dashes are text.
        (format!("{MANIFEST}    ---\n# next\n\n{MANIFEST}"), 11, "this `---` is indented"),
        (format!("kind: ConfigMap\ndata:\n  a: |\n    b\n    ---\n{MANIFEST}"), 5, "this `---` is indented"),
        (MANIFEST.repeat(2), 12, "is a `---` missing above?"),
        (MANIFEST.replace("checks", "{{name}}"), 3, "never filled in"),
    ] {
        let found = findings(&text);
        assert_eq!((brief(&found).as_str(), &found[0]["line"]), ("syntax!", &json!(line)), "{found:?}");
        assert_says(found[0]["message"].as_str().unwrap(), &[words]);
    }
    let dir = Scratch::new().unwrap();
    let ran = lint("a: [", &["-", dir.write("good.yaml", MANIFEST).unwrap().to_str().unwrap()]);
    assert_says(&ran.stdout, &["[syntax]", "good.yaml:6: warning"]);
}
