from pipeline.extraction.planning import Sampling, make_recipe


def test_the_names_of_cache_entries_do_not_drift():
    """A recipe's fingerprint names its files. If it changes, users' caches need a migration."""
    recipe = make_recipe("i3d-flow", Sampling(crop="centre"), "0" * 64)
    assert (recipe.fingerprint, recipe.flow.fingerprint) == ("1aee199a75c5c0ee", "59692a276c887a1e")
