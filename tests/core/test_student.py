import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import stdtrit

from runner.core.student import t_within


@given(st.sampled_from([0.5, 0.95, 0.99, 0.9999]), st.integers(1, 12) | st.integers(1, 1000))
def test_quantiles_are_those_of_scipy(share, freedom):
    assert t_within(share, freedom) == pytest.approx(stdtrit(freedom, (1 + share) / 2), rel=1e-8)
