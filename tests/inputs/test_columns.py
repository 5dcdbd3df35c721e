import pytest

DAY_FIRST = {"format": "%d/%m/%Y"}


@pytest.mark.parametrize(("feature", "key"), [(DAY_FIRST, {}), ({}, DAY_FIRST)])
def test_a_columns_time_format_is_said_once(read, write, feature, key):
    features = {
        "t": {"dtype": "timestamp", **feature},
        "again": {"from": "t", "dtype": "timestamp"},
    }
    result = read(
        write("t\n02/01/1970\n"), features, sequence={"order_by": [{"column": "t", **key}]}
    )
    assert result["t"] == result["again"] == [86_400_000_000] and not result.bad
