"""Checking a netCDF file against the CF conventions, with the IOOS checker and the standard names that it ships."""

import netCDF4
from compliance_checker.suite import CheckSuite


def assert_cf(path, skip=()):
    """Fail on any error, warning or recommendation, by the version of CF that the file itself claims."""
    suite = CheckSuite()
    suite.load_all_available_checkers()
    with netCDF4.Dataset(path) as file:
        ((groups, crashes),) = suite.run_all(
            file, [file.Conventions.replace("CF-", "cf:")], skip_checks=list(skip)
        ).values()
    assert groups and not crashes, crashes
    assert not (faults := list(_faults(groups))), "\n".join([str(path), *faults])


def _faults(results):
    for result in results:
        if result.value[0] < result.value[1]:
            yield f"{result.name}: {'; '.join(result.msgs)}"
        yield from _faults(result.children)
