//! Summaries of timed runs.

use std::time::Duration;

pub fn quantile(times: &[Duration], share: f64) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    times.get((times.len() as f64 * share).ceil() as usize - 1).copied().unwrap_or_default()
}

pub fn median(times: &[Duration]) -> Duration {
    quantile(times, 0.5)
}

pub fn ratio(times: &[Duration], base: &[Duration]) -> String {
    format!("{} ms ({:.2} times)", median(times).as_millis(), median(times).div_duration_f64(median(base)))
}
