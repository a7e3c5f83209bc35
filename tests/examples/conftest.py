import pytest

# So that the helpers' assertions explain themselves too.
pytest.register_assert_rewrite("rig")
