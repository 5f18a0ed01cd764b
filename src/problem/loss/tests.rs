//! What every loss must satisfy.

use super::*;

/// Every registered loss, for three classes or else two.
pub fn every_loss() -> Vec<Loss> {
    let other = |key: &str| if key == "quantile" { 0.25 } else { 1.5 };
    let with_classes =
        |name, classes| Loss::named(name, &|key| Some(if key == "classes" { classes } else { other(key) }));
    Loss::NAMES.iter().map(|name| with_classes(name, 3.0).or_else(|_| with_classes(name, 2.0)).unwrap()).collect()
}

#[test]
fn a_loss_is_made_again_from_its_name_and_parameters() {
    for loss in every_loss() {
        let lookup = |key: &str| loss.parameters().iter().find(|(own, _)| *own == key).map(|(_, value)| *value);
        assert_eq!(Loss::named(loss.name(), &lookup).unwrap(), loss);
    }
    assert!(Loss::named("hinge", &|_| None).is_err());
}

fn at(loss: Loss, target: f64, margins: &[f64]) -> Terms {
    let mut out = Terms::default();
    loss.at_rows(&[target], &margins[..loss.outputs()], &mut out);
    out
}

#[test]
fn slopes_and_curvatures_match_finite_differences() {
    let step = 1e-5;
    for (loss, target) in every_loss().into_iter().flat_map(|loss| [(loss, 0.0), (loss, 1.0)]) {
        let target = if loss.describe().targets.exclude(target) { 2.5 } else { target };
        for margins in [[0.3, -1.0, 2.0], [-4.0, 0.5, 0.5], [0.0, 0.0, 0.0], [4.0, 1.0, -2.0]] {
            let is_on_kink = loss.describe().quantile.is_some() && margins[0] == target;
            for k in (0..loss.outputs()).filter(|_| !is_on_kink) {
                let moved = |by: f64| at(loss, target, &[0, 1, 2].map(|j| margins[j] + if j == k { by } else { 0.0 }));
                let (below, here, above) = (moved(-step), moved(0.0), moved(step));
                assert!(((above.values[0] - below.values[0]) / (2.0 * step) - here.slopes[k]).abs() < 1e-8);
                let second = (above.slopes[k] - below.slopes[k]) / (2.0 * step);
                let is_outlier = loss.scale().is_some() && second == 0.0;
                assert!((second - here.curvatures[k]).abs() < if is_outlier { 0.1 } else { 1e-8 }, "{loss:?}");
            }
        }
    }
}

#[test]
fn extreme_margins_stay_finite_and_keep_their_digits() {
    for loss in every_loss() {
        for margin in [-1e150, -800.0, 800.0, 1e150] {
            let out = at(loss, 1.0, &[margin, -margin, 0.0]);
            assert!(out.values.iter().chain(&out.slopes).chain(&out.curvatures).all(|v| v.is_finite()), "{loss:?}");
        }
    }
    let tiny = (-50f64).exp();
    assert!((at(Loss::for_classes(2), 1.0, &[50.0]).values[0] / tiny - 1.0).abs() < 1e-14);
    assert!((at(Loss::for_classes(3), 0.0, &[50.0, 0.0, 0.0]).slopes[0] / (-2.0 * tiny) - 1.0).abs() < 1e-14);
}

#[test]
fn known_values() {
    let values = every_loss().into_iter().map(|loss| at(loss, 1.0, &[0.0; 3]).values[0]);
    for (found, expected) in values.zip([0.5, 0.5, 2f64.ln(), 3f64.ln(), 0.0, 0.0, 0.0, 0.25]) {
        assert!((found - expected).abs() < 1e-15);
    }
    assert_eq!(at(every_loss()[1], 0.0, &[4.0]).values[0], 1.5 * (4.0 - 0.75));
}
