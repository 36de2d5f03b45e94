//! The phases of a managed CA, over any course of time, requests, laggards and losses.

use std::collections::BTreeSet;

use base64::prelude::*;
use hookherd_pki::Certificate;
use hookherd_plan::ca::hub::{Keyring, RotationStep, advance};
use hookherd_plan::ca::local::LocalCa;
use hookherd_plan::ca::{Data, RotationInput, Serving};
use hookherd_plan::model::{CaSettings, Trust};
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::at;

#[derive(Clone, Debug)]
struct Moment {
    seconds: u64,
    confirms: bool,
    requests: bool,
    adds_name: bool,
    loses_key: bool,
    loses_record: bool,
}

fn moments() -> impl Strategy<Value = Vec<Moment>> {
    let rarely = || prop::bool::weighted(0.1);
    let moment = (1..40_u64, any::<bool>(), rarely(), rarely(), rarely(), rarely());
    let moment = moment.prop_map(|(seconds, confirms, requests, adds_name, loses_key, loses_record)| Moment {
        seconds,
        confirms,
        requests,
        adds_name,
        loses_key,
        loses_record,
    });
    prop::collection::vec(moment, 1..60)
}

/// `step` brings its state up to date, and returns what is published and served.
fn check(
    moments: Vec<Moment>,
    mut step: impl FnMut(&Moment, &RotationInput<'_>) -> (Trust, Serving),
) -> Result<(), TestCaseError> {
    let seconds = SignedDuration::from_secs;
    let mut settings = CaSettings { keep_previous: seconds(50), validity: seconds(900), request: None };
    let (mut names, mut clock, mut last) =
        (BTreeSet::from(["a.example".to_owned()]), 1_000_000, None::<(Trust, Serving)>);
    for moment in moments {
        clock += moment.seconds;
        settings.request = moment.requests.then(|| clock.to_string()).or(settings.request);
        names.extend(moment.adds_name.then(|| format!("n{clock}.example")));
        let confirmed = last.as_ref().filter(|_| moment.confirms).map(|(trust, _)| trust.hash());
        let input =
            RotationInput { settings: &settings, names: &names, confirmed: confirmed.as_deref(), now: at(clock).wall };
        let (trust, serving) = step(&moment, &input);
        let bundle = |trust: &Trust| Certificate::all_in(&BASE64_STANDARD.decode(trust.bundle()).unwrap()).unwrap();

        prop_assert!(bundle(&trust).contains(&serving.ca), "what is served is not published");
        prop_assert!(serving.ca.not_after > input.now, "what is served has expired");
        prop_assert!(trust.awaits_switch() || serving.pair.certificate.names().is_superset(&names));
        if let Some((published, old)) = last.filter(|(_, old)| old.ca != serving.ca) {
            let was_safe = moment.confirms && bundle(&published).contains(&serving.ca);
            prop_assert!(was_safe || input.now >= old.ca.after(0.9), "the switch came early");
            prop_assert!(bundle(&trust).contains(&old.ca) || old.ca.not_after <= input.now, "the old CA went at once");
        }
        let quiet = Moment { loses_key: false, loses_record: false, ..moment };
        prop_assert!(
            step(&quiet, &RotationInput { confirmed: None, ..input }) == (trust.clone(), serving.clone()),
            "it does not rest"
        );
        last = Some((trust, serving));
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn on_the_hub_no_switch_comes_early_and_nothing_expires(moments in moments()) {
        let (mut trust, mut keyring, mut serving) = (Trust::default(), Keyring::default(), None);
        check(moments, |moment, input| {
            if moment.loses_key {
                keyring = Keyring::default();
            }
            if moment.loses_record {
                trust = Trust::default();
            }
            for _ in 0..5 {
                match advance(&mut trust, &keyring, serving.as_ref(), input).unwrap() {
                    RotationStep::Keyring(next) => keyring = next,
                    RotationStep::Serving(next) => serving = Some(*next),
                    RotationStep::Done(_) => return (trust.clone(), serving.clone().unwrap()),
                }
            }
            panic!("the writes do not end");
        })?;
    }

    #[test]
    fn in_a_tenant_no_switch_comes_early_and_nothing_expires(moments in moments()) {
        let mut data = Data::new();
        check(moments, |_, input| {
            // A request that came during a rotation starts the next one, in the write after the switch.
            for _ in 0..2 {
                data = LocalCa::read(&data).advance(Vec::new(), input).unwrap().0.data();
            }
            (LocalCa::read(&data).trust, Serving::read(&data, Serving::KEYS).unwrap())
        })?;
    }
}
