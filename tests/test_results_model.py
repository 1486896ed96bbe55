import pickle

import multipen as mp


def test_results_return_the_fitted_model(data):
    model = mp.gam("y ~ s(x)", data)
    results = model.fit()
    assert results.model is model
    model_copy, results_copy = pickle.loads(pickle.dumps((model, results)))
    assert results_copy.model is model_copy


def test_loaded_results_build_their_model_once(data, tmp_path):
    mp.gam("y ~ s(x)", data).fit().save(tmp_path / "fit", data=True)
    loaded = mp.load(tmp_path / "fit")
    for results in (pickle.loads(pickle.dumps(loaded)), loaded):
        assert isinstance(results.model, mp.GAM)
        assert results.model is results.model
        assert results.model.endog.tolist() == data.y.tolist()
