//! A fleet's life in five stages, and the state in which a clean run ends each.

use hookherd_testbed::check;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::fleet::{Fleet, Policy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Onboarding,
    Update,
    Rollout,
    Rotation,
    Deletion,
}

pub const STAGES: [Stage; 5] = [Stage::Onboarding, Stage::Update, Stage::Rollout, Stage::Rotation, Stage::Deletion];

pub struct Clean([Value; 5]);

impl Clean {
    /// Ask before making a fleet: the first caller needs a hub for the run.
    pub async fn run() -> &'static Self {
        static CLEAN: OnceCell<Clean> = OnceCell::const_new();
        let run = async || {
            let (mut fleet, mut states) = (Fleet::new().await, <[Value; 5]>::default());
            for stage in STAGES {
                fleet.begin(stage).await;
                states[stage as usize] =
                    if stage == Stage::Deletion { fleet.rest().await } else { fleet.settle(2).await };
            }
            Self(states)
        };
        CLEAN.get_or_init(run).await
    }

    pub fn after(&self, stage: Stage) -> &Value {
        &self.0[stage as usize]
    }
}

impl Fleet {
    /// Does the users' part of a stage.
    pub async fn begin(&mut self, stage: Stage) {
        match stage {
            Stage::Onboarding => {
                self.onboard(&self.tenants[0]).await;
                self.put(Policy::FIRST).await;
                self.put_certs().await;
                self.onboard(&self.tenants[1]).await;
            }
            Stage::Update => self.put(Policy::SECOND).await,
            Stage::Rollout => self.put(Policy { timeout: 23, in_waves: true, ..Policy::SECOND }).await,
            Stage::Rotation => self.rotate().await,
            Stage::Deletion => self.delete_all().await,
        }
    }

    /// Returns once both tenants trust only a new CA. None may lack the CA that is being served at any look.
    async fn rotate(&mut self) {
        let old = self.world.served().await.ca;
        self.world.rotate_ca("certs").await.ok();
        self.until("a new CA", async |fleet| {
            let (served, state) = (fleet.world.served().await.ca, fleet.state().await?);
            check!(fleet.world.served().await.ca == served)?;
            let bundles = ["a", "b"]
                .map(|name| &state["objects"][format!("<id>-certs-{name}")]["webhooks"][0]["clientConfig"]["caBundle"]);
            assert!(bundles.iter().all(|it| it.as_array().unwrap().contains(&json!("served"))), "{bundles:?}");
            check!(served != old && bundles == [&json!(["served"]); 2], "{bundles:?}")
        })
        .await;
    }

    pub async fn pass(&mut self, stage: Stage, clean: &Clean) {
        self.begin(stage).await;
        self.reaches(&format!("the state after {stage:?}"), clean.after(stage)).await;
    }

    pub async fn onboarded(clean: &Clean) -> Self {
        let mut fleet = Self::new().await;
        fleet.pass(Stage::Onboarding, clean).await;
        fleet
    }
}

/// The yardstick of all other tests is itself what users asked for.
#[tokio::test]
async fn a_clean_run_ends_each_stage_as_asked() {
    let clean = Clean::run().await;
    for (stage, (timeout, extra)) in STAGES.into_iter().zip([(21, "old"), (22, "new"), (23, "new"), (23, "new")]) {
        let state = clean.after(stage);
        assert_eq!(state["objects"].as_object().unwrap().len(), 6, "{state}");
        assert!(!state.to_string().contains("false") && !state.to_string().contains("\"other\""), "{state}");
        for name in ["a", "b"] {
            let (hooks, extra) = (format!("<id>-hooks-{name}"), format!("<id>-{extra}-{name}"));
            assert_eq!(state["objects"][&hooks]["webhooks"][0]["timeoutSeconds"], timeout);
            let entry = &state["tenants"][name]["sets"]["policy"];
            assert_eq!(entry["hasTheUidOf"], json!({hooks: true, extra: true}));
            assert_eq!(entry["revision"], "<revision of policy>");
        }
    }
    let end = clean.after(Stage::Deletion);
    assert!(["sets", "tenants", "objects", "records"].iter().all(|part| end[part] == json!({})), "{end:#}");
}
