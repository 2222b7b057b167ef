//! `tickgate replay`: a recorded trace through each policy, and through limits that apply together.

use anyhow::Result;
use serde::Serialize;

use crate::{
    args::ReplayArgs,
    input::Input,
    run::{self, Joint, Look, Outcome},
    trace::View,
};

#[derive(Serialize)]
struct Figures {
    results: Vec<Outcome>,
}

pub(crate) fn main(args: &ReplayArgs) -> Result<()> {
    let mut options = args.input.options.clone();
    if !args.policies.is_empty() {
        options.want(&View::default());
    }
    let joint = Joint::new(&args.limits, &mut options);
    let mut input = Input::read(&args.input, &options)?;

    let look = |colour| Look { colour, has_charts: args.input.output.has_charts() };
    let (traces, numbered) = (&mut input.reading.traces, args.policies.iter().enumerate());
    let mut results: Vec<_> =
        numbered.map(|(colour, given)| run::policy(&traces[0], given, look(colour))).collect();
    results.extend(joint.as_ref().map(|it| it.run(traces, look(results.len()))).transpose()?);
    let outcomes: Vec<_> = results.iter().collect();
    let rounding = run::rounding_warnings(traces, &outcomes, joint.as_ref())?;
    input.warn(joint.iter().flat_map(Joint::warnings).chain(rounding));

    let section = run::section("Results".into(), &outcomes);
    input.deliver("replay", Figures { results }, vec![section])
}
