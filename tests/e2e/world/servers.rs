//! The API servers that the tests share. Sets are cluster-scoped, so a hub serves one test at a time; a tenant server
//! serves all at once, each with its own names and accounts.

use std::sync::{Arc, LazyLock, Mutex};

use hookherd_testbed::{Cluster, Etcd};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

static ETCD: OnceCell<Arc<Etcd>> = OnceCell::const_new();
static TENANTS: [OnceCell<Cluster>; 2] = [const { OnceCell::const_new() }; 2];
static IDLE_HUBS: Mutex<Vec<Arc<Cluster>>> = Mutex::new(Vec::new());
static HUB_SLOTS: Semaphore = Semaphore::const_new(6);

/// A server for one test alone.
pub async fn start(name: String, arguments: &'static [&'static str]) -> Cluster {
    Cluster::start(ETCD.get_or_try_init(Etcd::start).await.unwrap(), &name, arguments).await.unwrap()
}

/// Whether tenant servers can alter objects while storing them, as some providers do.
pub fn can_alter() -> bool {
    minor() >= 34
}

pub fn minor() -> u32 {
    static MINOR: LazyLock<u32> = LazyLock::new(|| hookherd_testbed::tools::Tool::kubernetes_minor().unwrap());
    *MINOR
}

pub async fn tenant(index: usize) -> &'static Cluster {
    const POLICIES: [&str; 2] =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    const OLDEST: [&str; 2] = ["--feature-gates=ValidatingAdmissionPolicy=true", POLICIES[1]];
    let arguments: &[&str] = match minor() {
        34.. => &POLICIES,
        30.. => &[],
        _ => &OLDEST,
    };
    TENANTS[index].get_or_init(|| start(format!("tenant{index}"), arguments)).await
}

pub struct Hub {
    pub cluster: Arc<Cluster>,
    _slot: SemaphorePermit<'static>,
}

pub async fn hub(name: &str) -> Hub {
    let slot = HUB_SLOTS.acquire().await.unwrap();
    let idle = IDLE_HUBS.lock().unwrap().pop();
    let cluster = match idle {
        Some(cluster) => cluster,
        None => Arc::new(start(format!("hub-{name}"), &[]).await),
    };
    Hub { cluster, _slot: slot }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            IDLE_HUBS.lock().unwrap().push(self.cluster.clone());
        }
    }
}
