//! Purges one tenant. Its finalizer goes only if nothing was left.

use std::cell::RefCell;
use std::collections::BTreeSet;

use hookherd_api::{
    CheckState, DeletionPolicy, Delivery, Kind, Location, ObjectRef, ObjectStatus, Reason, SetStatus, Verdict,
    WebhookSet, marks,
};
use hookherd_client::http::{CallError, call, delete};
use hookherd_client::tenant::{ConnectionError, TenantClient};
use hookherd_manifest::check::CheckObject;
use hookherd_manifest::{LiveObject, ObjectKey, Owner, param_check, warn_copy};
use hookherd_plan::model::{SetView, TenantSummary};
use hookherd_plan::purge;
use hookherd_plan::tenant::WriteAction;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::{Act, Args, RELEASE, release_tenant};
use crate::hub::Hub;
use crate::installation::Installation;
use crate::output::say;
use crate::reach::on_hub;

pub struct Purge<'a> {
    pub args: &'a Args,
    pub hub: &'a Hub,
    pub installation: &'a Installation,
    pub sets: &'a [WebhookSet],
    pub member: &'a TenantSummary,
    pub(super) acts: &'a RefCell<Vec<Act>>,
}

fn is_own_policy(key: &ObjectKey) -> bool {
    warn_copy::is_copy(key) || param_check::is_check(key)
}

impl Purge<'_> {
    pub async fn run(&self) -> Result<(), Verdict> {
        let cluster = &self.member.cluster;
        let owner = self.installation.owner(cluster);
        let secrets = self.serving_secrets();
        let is_direct = cluster.spec.delivery == Delivery::Direct;
        if !is_direct {
            self.managed_resources(&owner).await?;
        }
        let is_checked =
            |entry: &SetStatus| entry.check_state() != Some(CheckState::NotChecked) && !entry.reason.is_asleep();
        let may_have_check_object = cluster.status.iter().flat_map(|status| &status.sets).any(is_checked);
        if is_direct || (cluster.spec.secret_ref.is_some() && (may_have_check_object || !secrets.is_empty())) {
            let client = self.args.reach.connect(self.hub, cluster).await?;
            self.check_object(&client, &owner).await?;
            self.own_policies(&client, &owner).await?;
            if is_direct {
                self.objects(&client, &owner).await?;
            }
            for (set, place) in &secrets {
                self.serving_secret(&client, &owner, set, place).await.map_err(|error| client.verdict(error))?;
            }
        }
        if release_tenant(self.hub, cluster, self.args.confirm).await.map_err(on_hub)? {
            self.tell(RELEASE, format!("TenantCluster/{}", cluster.name_any()), None);
        }
        Ok(())
    }

    pub(super) fn tell(&self, action: &'static str, object: String, set: Option<&str>) {
        let tenant = Some(self.member.cluster.qualified_name());
        self.acts.borrow_mut().push(Act { tenant, action, object, set: set.map(str::to_owned) });
    }

    /// `Orphan` anywhere wins. A set that the hub does not have may be one that is still to be restored.
    pub(super) fn policy(&self, set: &str) -> Result<DeletionPolicy, Verdict> {
        if self.args.orphan || self.member.cluster.spec.deletion_policy == DeletionPolicy::Orphan {
            return Ok(DeletionPolicy::Orphan);
        }
        let own = self.sets.iter().find(|it| it.name_any() == set).map(|it| it.spec.deletion_policy);
        let tombstone = || Some(self.installation.records.get(set)?.tombstone.as_ref()?.policy);
        own.or_else(tombstone).or(self.args.delete_unknown.then_some(DeletionPolicy::Delete)).ok_or_else(|| {
            let message = format!(
                "the hub has no WebhookSet {set:?}, so its objects are left: pass --delete-unknown or --orphan"
            );
            Verdict::new(Reason::SetMissing, message)
        })
    }

    /// The check object is hookherd's own tool, so it is deleted whatever the sets' policies are.
    async fn check_object(&self, client: &TenantClient, owner: &Owner) -> Result<(), Verdict> {
        let key = CheckObject::of(owner).key;
        let Some(live) = client.get(&key).await.map_err(ConnectionError::for_command)? else { return Ok(()) };
        let only = self.only_if(live.preconditions());
        call(delete(&client.api(key.kind), &key.name, &only)).await.map_err(|error| client.verdict(error))?;
        self.tell("delete", key.to_string(), None);
        Ok(())
    }

    /// The same goes for the copies of policies that only warn, and for the parameter checks.
    async fn own_policies(&self, client: &TenantClient, owner: &Owner) -> Result<(), Verdict> {
        for kind in Kind::all().filter(|kind| kind.is_binding()).chain(Kind::all().filter(|kind| kind.is_policy())) {
            let objects = match client.list(kind, Some(owner)).await {
                Err(error) if matches!(error.code(), Some(403 | 404)) => continue,
                result => result.map_err(|error| client.verdict(error))?,
            };
            for live in objects.into_iter().map(|it| LiveObject::new(kind, it)).filter(|it| is_own_policy(&it.key)) {
                let only = self.only_if(live.preconditions());
                call(delete(&client.api(kind), &live.key.name, &only)).await.map_err(|error| client.verdict(error))?;
                self.tell("delete", live.key.to_string(), Some(purge::set_of(&live)).filter(|set| !set.is_empty()));
            }
        }
        Ok(())
    }

    /// Does all that can be done, and returns the first reason why something is left.
    async fn objects(&self, client: &TenantClient, owner: &Owner) -> Result<(), Verdict> {
        let entries = self.member.cluster.status.iter().flat_map(|status| &status.sets);
        let listed: Vec<&ObjectStatus> = entries.flat_map(|entry| &entry.objects).collect();
        let mut left = Ok(());
        let mut kinds: Vec<_> = Kind::all().collect();
        // A binding goes before its policy, and both before the webhook configurations that they may guard.
        kinds.sort_by_key(|kind| (!kind.is_binding(), !kind.is_policy()));
        for kind in kinds {
            let expected: Vec<&ObjectStatus> = listed.iter().copied().filter(|it| it.kind == kind).collect();
            let is_custom = !kind.is_built_in();
            let objects = match client.list(kind, Some(owner)).await {
                Err(error) if is_custom && error.code() == Some(404) => continue,
                // Without the right to it, nothing of the kind can have been delivered.
                Err(error) if is_custom && error.code() == Some(403) && expected.is_empty() => continue,
                result => result.map_err(|error| client.verdict(error))?,
            };
            for it in expected.iter().filter(|it| objects.iter().all(|object| object.name_any() != it.name)) {
                left = left.and(self.check_unmarked(client, it).await);
            }
            let check_object = CheckObject::of(owner).key;
            for live in objects
                .into_iter()
                .map(|it| LiveObject::new(kind, it))
                .filter(|it| it.key != check_object && !is_own_policy(&it.key))
            {
                left = left.and(self.object(client, &live).await);
            }
        }
        left
    }

    /// With the wrong --instance nothing is found, and that must not pass for a clean tenant.
    async fn check_unmarked(&self, client: &TenantClient, listed: &ObjectStatus) -> Result<(), Verdict> {
        let found = call(client.api(listed.kind).get_opt(&listed.name)).await.map_err(|error| client.verdict(error))?;
        let has_marks = |it: &DynamicObject| {
            it.labels().keys().chain(it.annotations().keys()).any(|key| key.starts_with(marks::PREFIX))
        };
        if !found.as_ref().is_some_and(has_marks) {
            return Ok(());
        }
        let key = ObjectKey { kind: listed.kind, name: listed.name.clone() };
        Err(self.not_ours(&key.to_string()))
    }

    pub(super) fn not_ours(&self, object: &str) -> Verdict {
        let instance = &self.installation.instance;
        let message = format!(
            "{object} was delivered, but lacks the label of the instance {instance}, so it is left: check --instance"
        );
        Verdict::new(Reason::Conflict, message)
    }

    async fn object(&self, client: &TenantClient, live: &LiveObject) -> Result<(), Verdict> {
        let set = purge::set_of(live);
        let key = &live.key;
        let view = self.sets.iter().find(|it| it.name_any() == set).and_then(|it| SetView::new(it).ok());
        if purge::is_copy(live, self.member, view.as_ref(), self.installation.records.get(set).map(AsRef::as_ref)) {
            let tenant = self.member.cluster.qualified_name();
            say(format_args!("{tenant}: {key} has hookherd's marks and was not delivered by it, so it is left"));
            return Ok(());
        }
        let api = client.api(live.key.kind);
        let dry_run = !self.args.confirm;
        let (action, result) = match purge::object(live, self.policy(set)?) {
            WriteAction::Delete(preconditions) => {
                ("delete", call(delete(&api, &key.name, &self.only_if(preconditions))).await.map(drop))
            }
            WriteAction::Create(object) | WriteAction::Update(object) => {
                let params = PostParams { dry_run, field_manager: Some(marks::MANAGER.to_owned()) };
                ("orphan", call(api.replace(&key.name, &params, &client.as_served(key.kind, object))).await.map(drop))
            }
        };
        match result {
            Ok(()) => self.tell(action, key.to_string(), Some(set)),
            Err(error) if error.code() == Some(404) => {}
            Err(error) => {
                return Err(Verdict::new(
                    Reason::Rejected,
                    format!("{key} is left: {}", client.verdict(error).message),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn only_if(&self, preconditions: Preconditions) -> DeleteParams {
        DeleteParams { dry_run: !self.args.confirm, ..DeleteParams::default() }.preconditions(preconditions)
    }

    /// By set, where managed CAs may have Secrets in the tenant that go with their webhooks.
    fn serving_secrets(&self) -> BTreeSet<(String, ObjectRef)> {
        let mut places = BTreeSet::new();
        for set in self.sets.iter().filter(|set| self.policy(&set.name_any()) == Ok(DeletionPolicy::Delete)) {
            let name = set.name_any();
            if self.member.entry(&name).is_some() || SetView::new(set).is_ok_and(|it| self.member.is_selected_by(&it)) {
                let managed =
                    set.spec.ca.iter().flat_map(|ca| &ca.managed).filter(|it| it.location == Location::Tenant);
                let revisions = self.installation.records.get(&name).into_iter().flat_map(|record| &record.revisions);
                let earlier = revisions.filter_map(|revision| revision.spec.ca.as_ref()?.in_tenant());
                places.extend(
                    managed.map(|it| &it.serving_secret).chain(earlier).map(|place| (name.clone(), place.clone())),
                );
            }
        }
        places
    }

    /// One that a person made for us stays theirs to delete.
    async fn serving_secret(
        &self,
        client: &TenantClient,
        owner: &Owner,
        set: &str,
        place: &ObjectRef,
    ) -> Result<(), CallError> {
        let api = Api::namespaced_with(client.client(), &place.namespace, &ApiResource::erase::<Secret>(&()));
        // A list by name, since that is the right which the controller has.
        let params = ListParams::default().fields(&format!("metadata.name={}", place.name)).labels(&format!(
            "{}={},!{}",
            marks::OWNER,
            owner.as_str(),
            marks::SERVING_SECRET
        ));
        for secret in call(api.list_metadata(&params)).await? {
            if secret.annotations().get(marks::SET).is_some_and(|of| of == set) {
                let only =
                    self.only_if(Preconditions { uid: secret.uid(), resource_version: secret.resource_version() });
                call(delete(&api, &place.name, &only)).await?;
                self.tell("delete", format!("Secret/{place}"), Some(set));
            }
        }
        Ok(())
    }
}
