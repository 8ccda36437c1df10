import numpy as np
import pytest

from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.judge import Mismatch
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.quality import QualityJudge
from modelmake.stages.verify.subject import Traits


def judged(name, shape, wrong):
    expected = np.ones(shape, np.float32)
    actual = expected.copy()
    actual[:, wrong] = -1
    case = Case({"attention_mask": np.array([[1, 1, 0]])}, {name: expected}, {}, is_real=True)
    judge = QualityJudge(Limits(), Tolerance(), has_samples=True)
    judge.judge(case, name, actual, expected, Traits())
    return judge.conclude()


@pytest.mark.parametrize(("name", "shape"), [("hidden", (1, 3, 4)), ("start_logits", (1, 3))])
def test_only_real_tokens_count(name, shape):
    assert judged(name, shape, wrong=2)["cosine"] == 1
    with pytest.raises(Mismatch):
        judged(name, shape, wrong=1)


def test_as_many_classes_as_tokens_all_count():
    with pytest.raises(Mismatch):
        judged("logits", (1, 3), wrong=2)
