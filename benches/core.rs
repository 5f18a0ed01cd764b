//! The Rust core alone, on the work of the `loops` group. The difference from that group's times is the binding's cost.

use std::time::Instant;

use gdrs::base::parallel::Team;
use gdrs::base::random::hash;
use gdrs::base::simd;
use gdrs::data::{Block, Matrix};
use gdrs::model::{Output, predict};
use gdrs::pass::Source;
use gdrs::settings::{FixedRate, Method, Settings};
use gdrs::solve::fit;

const EPOCHS: usize = 5;

fn report(work: &str, shape: &str, mut run: impl FnMut()) {
    let (mut best, start) = (f64::INFINITY, Instant::now());
    for round in 0.. {
        let began = Instant::now();
        run();
        best = best.min(began.elapsed().as_secs_f64());
        if round >= 2 && start.elapsed().as_secs_f64() > 0.5 {
            break;
        }
    }
    println!("| {work} | {shape} | {:.3} ms |", best * 1e3);
}

/// NumPy asks Linux for huge pages, and the comparison is only fair with them.
fn large_buffer(len: usize) -> Vec<f64> {
    let buffer = Vec::<f64>::with_capacity(len);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes how the pages are backed, and never their contents.
    unsafe {
        let start = buffer.as_ptr().map_addr(|at| at.next_multiple_of(4096)).cast_mut();
        libc::madvise(start.cast(), (len * 8).saturating_sub(4096), libc::MADV_HUGEPAGE);
    }
    buffer
}

/// Sums `values` on every core: the least that any pass can cost.
fn read_all(values: &[f64]) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for share in values.chunks(values.len().div_ceil(cores)) {
            scope.spawn(move || {
                let read = |run: &[f64]| {
                    simd::prefetch_run(run.as_ptr().wrapping_add(1024), run.len());
                    simd::sum(run)
                };
                std::hint::black_box(share.chunks(256).map(read).sum::<f64>())
            });
        }
    });
}

fn main() {
    println!("\n| Rust alone | Shape | Time |\n|---|---|---|");
    for (rows, columns) in [(200, 5), (5_000_000, 10), (1_000_000, 100), (100_000, 1_000)] {
        let uniform = |seed, at: usize| 12f64.sqrt() * (hash(seed, at as u64) as f64 / u64::MAX as f64 - 0.5);
        let (mut values, mut y, mut out) = (large_buffer(rows * columns), large_buffer(rows), large_buffer(rows));
        values.extend((0..rows * columns).map(|at| uniform(1, at)));
        y.extend(
            values
                .chunks(columns)
                .enumerate()
                .map(|(i, row)| simd::sum(row) + (columns as f64).sqrt() * 0.5 * uniform(2, i)),
        );
        out.resize(rows, 0.0);
        let (x, shape) = (Matrix::row_major(&values, columns).unwrap(), format!("{rows} x {columns}"));
        let block = Block::new(&x, &y, None).unwrap();
        let team = || Team::new(None, &|| Ok(()));
        let run =
            |settings: &Settings| fit(Source::Memory(&block), &team(), settings, None, None).unwrap().solution.theta;

        report("Default fit", &shape, || drop(run(&Settings::default())));
        if rows < 1000 {
            continue;
        }
        report(&format!("Reading X {EPOCHS} times"), &shape, || (0..EPOCHS).for_each(|_| read_all(&values)));
        let fixed_rate = Some(FixedRate { rate: 0.01 / columns as f64, ..FixedRate::default() });
        for (name, method, shuffle) in [
            ("Batch", Method::Batch, false),
            ("SGD in order", Method::Stochastic, false),
            ("SGD shuffled", Method::Stochastic, true),
            ("Mini-batch in order", Method::Minibatch { size: 32 }, false),
        ] {
            let settings = Settings { method, fixed_rate, shuffle, max_iter: EPOCHS, tol: None, ..Settings::default() };
            report(&format!("{name}, {EPOCHS} epochs"), &shape, || drop(run(&settings)));
        }
        let theta = run(&Settings::default());
        report("Predict", &shape, || predict(&x, &theta, Output::Margins, &mut out, &team()).unwrap());
    }
}
