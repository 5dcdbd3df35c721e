"""The CF conventions, by which the attributes of a netCDF variable say what its numbers mean."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_jobs.inputs.formats.arrays import Unusable

_TIME_UNITS = re.compile(r"\s*(\w+?)s?\s+since\s+(.+?)\s*", re.IGNORECASE)
_MICROSECONDS = {"microsecond": 1, "millisecond": 10**3, "nanosecond": 1e-3}
_MICROSECONDS |= {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6, "day": 86400 * 10**6}
_FIRST_GREGORIAN_YEAR = 1583


def is_variable(dataset: Any) -> bool:
    """Whether an array is a netCDF variable rather than an array of a plain HDF5 file."""
    return any(name in dataset.attrs for name in ("DIMENSION_LIST", "_Netcdf4Dimid"))


def fill_values(dataset: Any) -> list[Any]:
    """The stored numbers that stand for a missing value."""
    declared = [dataset.attrs.get(name, ()) for name in ("_FillValue", "missing_value")]
    values = [value for each in declared for value in np.ravel(each) if np.isreal(value)]
    # Without the attribute, netCDF has a default for each type but the bytes.
    has_default = "_Netcdf4Coordinates" in dataset.attrs and dataset.dtype.itemsize > 1
    return values + [dataset.fillvalue] if has_default and dataset.fillvalue else values


def decoder(dataset: Any, as_time: bool | None) -> Callable[[np.ndarray], np.ndarray]:
    """From stored values to what they mean, masked where they are missing.

    Counts such as "hours since 1900-01-01" become times, unless `as_time` is False. If it is None,
    those of a calendar other than ours stay numbers.
    """
    attributes = dataset.attrs
    if dataset.dtype.kind not in "iuf" or not attributes:
        return lambda stored: stored
    fills = fill_values(dataset)
    scale, offset = (_number(attributes, name) for name in ("scale_factor", "add_offset"))
    low, high = (_number(attributes, name) for name in ("valid_min", "valid_max"))
    if np.size(attributes.get("valid_range")) == 2:
        low, high = attributes["valid_range"]
    is_unsigned = _text(attributes, "_Unsigned") == "true" and dataset.dtype.kind == "i"
    epoch = None if as_time is False else _epoch(attributes, is_needed=bool(as_time))
    # Some writers give the range of the unpacked values, and then in their type.
    is_range_packed = dataset.dtype.kind == "f" or not isinstance(high or low, np.floating)
    has_range = is_variable(dataset) and not is_unsigned

    def decode(stored: np.ndarray) -> np.ndarray:
        is_missing = np.isin(stored, np.array(fills).astype(stored.dtype))
        values = stored.view(stored.dtype.str.replace("i", "u")) if is_unsigned else stored
        if scale is not None or offset is not None:
            values = values.astype(np.float64) * (1 if scale is None else scale) + (offset or 0)
        ranged = stored if is_range_packed else values
        if has_range and low is not None:
            is_missing |= ranged < low
        if has_range and high is not None:
            is_missing |= ranged > high
        if epoch:
            origin, unit = epoch
            is_missing |= ~np.isfinite(values)
            counts = np.where(is_missing, 0, values) * np.longdouble(unit)
            values = origin + np.round(counts).astype(np.int64).astype("timedelta64[us]")
        return np.ma.masked_array(values, is_missing) if is_missing.any() else values

    return decode


def _number(attributes: Any, name: str) -> Any:
    values = np.ravel(attributes.get(name, ()))
    if len(values) > 1 or values.dtype.kind not in "iuf":
        raise Unusable(f"has the attribute {name}, which is not one number")
    return values[0] if len(values) else None


def _text(attributes: Any, name: str) -> str:
    value = attributes.get(name, "")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).lower()


def _epoch(attributes: Any, is_needed: bool) -> tuple[np.datetime64, float] | None:
    """The time that a variable counts from, and the microseconds in one count."""
    units = _TIME_UNITS.fullmatch(_text(attributes, "units"))
    if not units:
        return None
    import pandas

    origin = pandas.to_datetime(units[2].upper(), utc=True, errors="coerce", yearfirst=True)
    calendar = _text(attributes, "calendar") or "standard"
    year = re.match(r"\d{4}", units[2])  # pandas would take the year 1 for 2001
    is_ours = year and (
        calendar == "proleptic_gregorian"
        or (calendar in ("standard", "gregorian") and int(year[0]) >= _FIRST_GREGORIAN_YEAR)
    )
    if is_ours and units[1] in _MICROSECONDS and not pandas.isna(origin):
        return origin.to_datetime64().astype("datetime64[us]"), _MICROSECONDS[units[1]]
    if is_needed:
        raise Unusable(
            f"counts {units[0]} in the {calendar} calendar, which gives no exact times. Read it "
            "as a number"
        )
    return None
