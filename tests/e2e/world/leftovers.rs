//! Deletes the webhooks that finished tests have left in the shared tenant servers. An API server passes over all of its webhooks
//! for each request, so they would make every later test slower.

use std::cell::RefCell;
use std::sync::Mutex;

use hookherd_manifest::Owner;

use super::servers;

/// Policies stay, because the parameter checks among them keep the built-in kinds watched.
const COLLECTIONS: [&str; 2] = ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"];

/// The index of a server, and the owner of objects in it.
type Place = (usize, Owner);

static FINISHED: Mutex<Vec<Place>> = Mutex::new(Vec::new());

/// Each test has a thread of its own, so this is dropped when the test ends.
struct InUse(Vec<Place>);

thread_local!(static IN_USE: RefCell<InUse> = const { RefCell::new(InUse(Vec::new())) });

impl Drop for InUse {
    fn drop(&mut self) {
        FINISHED.lock().unwrap().append(&mut self.0);
    }
}

pub fn delete_after_this_test(server: usize, owner: Owner) {
    IN_USE.with_borrow_mut(|in_use| in_use.0.push((server, owner)));
}

pub async fn delete_those_of_finished_tests() {
    let finished = std::mem::take(&mut *FINISHED.lock().unwrap());
    for (server, owner) in finished {
        let api = servers::tenant(server).await.admin().unwrap();
        for collection in COLLECTIONS {
            let selector = format!("labelSelector=hookherd.dev/owner%3D{}", owner.as_str());
            api.delete(&format!("/apis/admissionregistration.k8s.io/v1/{collection}?{selector}")).await.unwrap();
        }
    }
}
