"""`rrpn evaluate --flow`."""

import argparse
import json

from rrpn_jax.errors import InputError


def run(options: argparse.Namespace) -> None:
    if options.starts or options.min_motion:
        raise InputError("--starts and --min-motion choose triplets, and do not apply to flow")

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.evaluation import flow_scores
    from rrpn_jax.tables import format_table

    examples = flow_scores.select_flow_examples(options.data, options.split)
    if options.flow_files:
        method = flow_scores.from_files(options.flow_files, examples)
    else:
        from rrpn_jax.model.interpolator import load

        model = load(options.model)
        method = flow_scores.from_frames(lambda a, b: model.forward_flow(a, b, options.levels))
    pairs = []
    with show_progress("pairs") as progress:
        for pair in flow_scores.score_flows(method, examples):
            pairs.append(pair)
            progress(len(pairs), len(examples))

    splits = {
        split: flow_scores.summarise([pair for pair in pairs if pair.split == split])
        for split in dict.fromkeys(pair.split for pair in pairs if pair.split)
    }
    means, shown = flow_scores.summarise(pairs), pairs if options.per_sample else []
    if options.json:
        samples = [{"name": pair.name, **flow_scores.summarise([pair])} for pair in shown]
        details = {"splits": splits, "per_sample": samples}
        print(json.dumps(means | {key: value for key, value in details.items() if value}))
        return
    groups = [(pair.name, pair.regions) for pair in shown]
    groups += [(name, part["regions"]) for name, part in (splits or {"mean": means}).items()]
    rows = [
        {"name": name, "region": region, **scores}
        for name, regions in groups
        for region, scores in regions.items()
    ]
    print(format_table(rows, options.csv), end="")
