//! Everything outside the controller, and the virtual clock.

use std::time::Duration;

use hookherd_plan::model::Now;
use jiff::Timestamp;

use crate::backend::Backends;
use crate::cluster::Cluster;
use crate::history::Setup;
use crate::hub::Hub;

pub struct World {
    pub setup: Setup,
    pub hub: Hub,
    pub clusters: Vec<Cluster>,
    pub backends: Backends,
    pub is_resource_manager_stopped: bool,
    pub tick: Duration,
    /// What the controller has written, anywhere, for people to read.
    pub writes: Vec<String>,
}

impl World {
    pub fn new(setup: &Setup) -> Self {
        Self {
            setup: setup.clone(),
            hub: Hub::new(setup),
            clusters: setup.tenants.iter().map(|_| Cluster::default()).collect(),
            backends: Backends::default(),
            is_resource_manager_stopped: false,
            tick: Duration::ZERO,
            writes: Vec::new(),
        }
    }

    pub fn now(&self) -> Now {
        Now { wall: Timestamp::from_second(2_000_000_000).unwrap() + self.tick, tick: self.tick }
    }

    pub fn log_write(&mut self, what: String) {
        self.writes.push(format!("{:>7.1}s {what}", self.tick.as_secs_f64()));
    }
}
