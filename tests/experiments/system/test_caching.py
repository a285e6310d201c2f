import gc
import weakref

from experiments.system.caching import cached


class Owner:
    @cached
    def make(self, *arguments):
        return Owner()


def test_equal_settings_share_a_result_and_others_do_not():
    owner = Owner()
    assert owner.make({"a": [1], "b": 2}) is owner.make({"b": 2, "a": [1]})
    different = [owner.make({"a": value}) for value in (1, 1.0, True, "1", [1], Owner(), Owner())]
    assert len(set(different)) == len(different)
    assert owner.make(1) is not Owner().make(1)


def test_a_result_is_freed_with_its_owner():
    owner = Owner()
    result = weakref.ref(owner.make(owner))
    assert result() is not None
    del owner
    gc.collect()
    assert result() is None
