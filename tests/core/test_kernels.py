import numba

from lrkit.core import kernels


def test_compiling_is_announced_once_and_only_for_lrkit(monkeypatch):
    said = []
    monkeypatch.setattr(kernels.log, "info", said.append)
    kernels._announce.cache_clear()
    for module, messages in ("other", 0), ("lrkit.search", 1), ("lrkit.lm", 1):

        def one():
            return 1

        one.__module__ = module
        assert numba.njit(one)() == 1
        assert len(said) == messages
