use crate::output::{self, Format};

/// Print the CustomResourceDefinitions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookherd crds | kubectl apply --server-side -f -")]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let crds: Vec<_> = hookherd_api::crds().iter().map(serde_json::to_value).collect::<Result<_, _>>()?;
    output::objects(&crds, args.output)
}
