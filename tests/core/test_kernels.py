import logging

import numba

from lrkit.core import kernels


def test_compiling_is_announced_once_and_only_for_lrkit(caplog, monkeypatch):
    monkeypatch.setattr(kernels.log, "propagate", True)
    caplog.set_level(logging.INFO, "lrkit")
    kernels._announce.cache_clear()
    for module, messages in ("other", 0), ("lrkit.search", 1), ("lrkit.lm", 1):

        def one():
            return 1

        one.__module__ = module
        assert numba.njit(one)() == 1
        assert caplog.text.count("compiling the search") == messages
