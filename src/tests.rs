//! Every kernel, at every SIMD level that this CPU has, against the scalar build. `tests/` checks the answers.

use crate::base::parallel::Team;
use crate::base::random::hash;
use crate::base::simd::tests::assert_levels_agree;
use crate::data::{Block, Csr, Dense, Indices, Matrix, Storage, Values};
use crate::dataset::Dataset;
use crate::hessian::Strategy;
use crate::model::{Model, Output, predict};
use crate::pass::{Detail, MeasureShape, Source};
use crate::problem::loss::tests::every_loss;
use crate::problem::penalty::Strength;
use crate::settings::{FixedRate, Method, Settings};
use crate::solve::fit;

const METHODS: [Method; 4] =
    [Method::Batch, Method::Stochastic, Method::Minibatch { size: 5 }, Method::Minibatch { size: 40 }];

/// The same table in every storage. Its values are eighths, which `f32` holds exactly.
fn in_every_storage(rows: usize, columns: usize, mut visit: impl FnMut(&Matrix)) {
    let cell = |i: usize, j: usize| (hash(1, (i * columns + j) as u64) % 24).saturating_sub(7) as f64 / 8.0;
    let by_row: Vec<f64> = (0..rows * columns).map(|at| cell(at / columns, at % columns)).collect();
    let by_column: Vec<f64> = (0..rows * columns).map(|at| cell(at % rows, at / rows)).collect();
    let narrow: Vec<f32> = by_row.iter().map(|&value| value as f32).collect();
    let stored: Vec<usize> = (0..by_row.len()).filter(|&at| by_row[at] != 0.0).collect();
    let values: Vec<f64> = stored.iter().map(|&at| by_row[at]).collect();
    let indices: Vec<i32> = stored.iter().map(|at| (at % columns) as i32).collect();
    let indptr: Vec<i64> = (0..=rows).map(|i| stored.partition_point(|&at| at < i * columns) as i64).collect();
    for storage in [
        Storage::Dense(Dense::Rows { values: Values::F64(&by_row), stride: columns }),
        Storage::Dense(Dense::Rows { values: Values::F32(&narrow), stride: columns }),
        Storage::Dense(Dense::Columns(by_column.chunks(rows).map(Values::F64).collect())),
        Storage::Sparse(Csr {
            values: Values::F64(&values),
            indices: Indices::I32(&indices),
            indptr: Indices::I64(&indptr),
        }),
    ] {
        visit(&Matrix::new(rows, columns, storage).unwrap());
    }
}

/// Runs `learn` on each storage, and checks its predictions across storages and levels.
fn assert_all_agree(rows: usize, columns: usize, settings: &Settings, learn: impl Fn(&Block, &Team) -> Model) {
    let classes = settings.loss.outputs().max(2) as u64;
    let least = f64::from(settings.loss.describe().targets.exclude(0.0));
    let y: Vec<f64> = (0..rows as u64).map(|i| least + (hash(2, i) % classes) as f64).collect();
    let weights: Vec<f64> = (0..rows as u64).map(|i| (hash(3, i) % 4) as f64).collect();
    let output = if settings.loss.is_of_classes() { Output::Probabilities } else { Output::Margins };
    assert_levels_agree(1e-8, || {
        let (team, mut all) = (Team::alone(), vec![]);
        in_every_storage(rows, columns, |x| {
            let model = learn(&Block::new(x, &y, Some(&weights)).unwrap(), &team);
            let mut out = vec![0.0; rows * output.width(settings.loss.outputs())];
            predict(x, model.theta(), output, &mut out, &team).unwrap();
            assert!(out.iter().zip(&all).all(|(own, first): (&f64, &f64)| (own - first).abs() < 1e-4), "{settings:?}");
            all.append(&mut out);
        });
        all
    });
}

fn assert_fits_agree(rows: usize, columns: usize, settings: &Settings) {
    assert_all_agree(rows, columns, settings, |block, team| {
        Model::after(&fit(Source::Memory(block), team, settings, None, None).unwrap(), settings)
    });
}

#[test]
fn the_textbook_loops_agree() {
    for (columns, loss, method) in [1, 7, 8, 9, 37]
        .into_iter()
        .flat_map(|d| every_loss().into_iter().map(move |loss| METHODS.map(|m| (d, loss, m))))
        .flatten()
    {
        let fixed_rate = Some(FixedRate { rate: 0.01, decay: 0.01, ..FixedRate::default() });
        let l1 = Strength::Uniform(if columns == 9 { 0.01 } else { 0.0 });
        let settings = Settings {
            method,
            loss,
            fixed_rate,
            l1,
            l2: Some(Strength::Uniform(0.1)),
            max_iter: 2,
            tol: None,
            ..Settings::default()
        };
        assert_fits_agree(203, columns, &settings);
    }
}

#[test]
fn the_untuned_methods_agree() {
    for (loss, method) in every_loss().into_iter().flat_map(|loss| METHODS.map(|method| (loss, method))) {
        assert_fits_agree(
            301,
            11,
            &Settings { method, loss, l2: Some(Strength::Uniform(0.01)), tol: Some(1e-12), ..Settings::default() },
        );
    }
}

#[test]
fn every_preconditioner_agrees() {
    for name in ["diagonal", "exact", "single", "sketch", "single sketch", "row space"] {
        let (rows, columns) = if name == "row space" { (20, 50) } else { (6000, 27) };
        let settings = Settings { tol: Some(1e-12), preconditioner: Some(name.into()), ..Settings::default() };
        assert_all_agree(rows, columns, &settings, |block, team| {
            let model = Model::after(&fit(Source::Memory(block), team, &settings, None, None).unwrap(), &settings);
            assert_eq!(model.report.preconditioner, Some(name));
            model
        });
    }
}

#[test]
fn the_online_learners_agree() {
    for (columns, loss) in
        [3, 17, 520].into_iter().flat_map(|columns| every_loss().into_iter().map(move |loss| (columns, loss)))
    {
        let settings = Settings { loss, half_life: Some(200.0), ..Settings::default() };
        assert_all_agree(300, columns, &settings, |block, team| {
            let mut model = Model::new(columns, &settings).unwrap();
            model.learn(block, &settings, team).unwrap();
            model
        });
    }
}

#[test]
fn ridge_keeps_a_matrix_of_the_rows_where_the_columns_are_too_many() {
    let (rows, columns, team) = (6000, 8200, Team::alone());
    let (starts, y) = (vec![0; rows + 1], vec![0.0; rows]);
    let empty = Csr { values: Values::F64(&[]), indices: Indices::I32(&[]), indptr: Indices::I32(&starts) };
    let x = Matrix::new(rows, columns, Storage::Sparse(empty)).unwrap();
    let (block, settings) =
        (Block::new(&x, &y, None).unwrap(), Settings { l2: Some(Strength::Uniform(0.1)), ..Settings::default() });
    let strategy = Strategy::new(
        &Dataset::new(Source::Memory(&block), &team, &MeasureShape { with_sample: true, ..MeasureShape::default() })
            .unwrap(),
        &settings,
    )
    .unwrap();
    assert_eq!(strategy.later.map(|(plan, _)| plan.curvature.detail), Some(Detail::RowSpace));
}
