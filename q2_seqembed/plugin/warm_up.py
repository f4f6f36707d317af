"""Fill numba's cache, so that an action's first run does not wait for compilation.

Run it as `python -m q2_seqembed.plugin.warm_up`. It runs the usage examples of the common actions,
since only a real call determines the argument types to compile for.
"""

from qiime2.sdk import PluginManager
from qiime2.sdk.usage import ExecutionUsage

# Together, these call every compiled function of the sample, taxonomy and search actions.
WARM_UP_ACTION_IDS = (
    "harmonize_studies",
    "classify_samples",
    "regress_samples",
    "predict_samples",
    "classify_taxonomy",
    "search_sequences",
    "cluster_features",
    "pairwise_identity",
)


def main() -> None:
    print("Compiling the plugin's inner loops, which takes up to a minute.", flush=True)
    actions = PluginManager().get_plugin(id="seqembed").actions
    for action_id in WARM_UP_ACTION_IDS:
        for example in actions[action_id].examples.values():
            example(ExecutionUsage())


if __name__ == "__main__":
    main()
