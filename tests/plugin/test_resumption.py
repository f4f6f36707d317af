import pytest
import qiime2

from q2_seqembed.plugin import compat, demo

if not compat.SUPPORTS_PARALLEL:
    pytest.skip(
        "this QIIME 2 has no recycle pools; see `make test-current`", allow_module_level=True
    )


@pytest.fixture
def executed_actions(monkeypatch):
    """The ids of the methods and visualizers that have run, as opposed to being reused."""
    action_ids = []
    for action_class in (qiime2.sdk.Method, qiime2.sdk.Visualizer):

        def record_execution(self, *args, execute=action_class._callable_executor_, **kwargs):
            action_ids.append(self.id)
            return execute(self, *args, **kwargs)

        monkeypatch.setattr(action_class, "_callable_executor_", record_execution)
    return action_ids


@pytest.mark.parametrize(
    ("pipeline_id", "label_column", "fit_id"),
    [
        ("classify_samples", "diagnosis", "fit_sample_classifier"),
        ("regress_samples", "inflammation", "fit_sample_regressor"),
    ],
)
def test_second_run_in_pool_reuses_every_step(
    run_action, executed_actions, pipeline_id, label_column, fit_id, tmp_path
):
    cache = qiime2.Cache(tmp_path / "cache")
    arguments = {
        "table": demo.load_table(),
        "sequences": demo.load_sequences(),
        "metadata": demo.load_metadata(),
    }
    arguments |= {"label_column": label_column, "folds": 2, "trees": 10, "threads": 1}
    with cache, cache.create_pool("resumed"):
        run_action(pipeline_id, **arguments)
        assert executed_actions[-2:] == [fit_id, "evaluate_predictions"]
        executed_actions.clear()
        run_action(pipeline_id, **arguments)
        assert executed_actions == []
        run_action(pipeline_id, **arguments, subject_column="subject")
        assert executed_actions == [fit_id, "evaluate_predictions"]
