from echowatch.training.insects.cloudnet_scores import cloudnet_scores


def test_the_listed_features_of_the_real_days_are_found_as_the_card_says(insects, insect_engine):
    days = cloudnet_scores(insect_engine, insects / "cloudnet")
    found, missed = ([name for day in days.values() for name in day[key]] for key in ("found", "missed"))
    layers = [name for name in found if name.startswith("insect-layer")]
    assert len(layers) >= 0.8 * (len(layers) + len(missed))
    assert any(name.startswith("insect-take-off") for name in found)
    assert sum(day["unlisted_layers_in_listed_hours"] for day in days.values()) <= len(layers)
    assert days == insect_engine.bundle.card["scores"]["real_cloudnet_development"]
