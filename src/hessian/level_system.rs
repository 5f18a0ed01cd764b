//! Solves the Hessian's block for the levels of all categories and the intercept.
//!
//! The largest category's block is diagonal, so it is eliminated exactly. That leaves the Schur complement
//! `S = A - C' D^-1 C` of the other levels. If those are few, `S` is factorised. If not, it is solved by conjugate gradients:
//! each further large category makes a graph Laplacian with the largest, which the diagonal preconditions if the graph is
//! well connected, and otherwise an approximate Cholesky factor does.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use approx_chol::input::{Laplacian, Sddm};

use crate::base::error::Result;
use crate::base::parallel::{self, Team};
use crate::base::simd;
use crate::cost;
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS};
use crate::linalg::sparse::{SparseMatrix, Stop, conjugate_gradients};
use crate::linalg::{self, Mat};
use crate::pass::Crosstabs;

/// Every category adds up to the intercept, and some nest, so `S` is singular. This share of each level's own curvature
/// makes it solvable. It is above the rounding in the sums, and far below what a single row adds.
const JITTER: f64 = 1e-11;
/// Conjugate gradients end at this share of the squared residual. The weakest link in a graph is far stronger.
const SETTLED: f64 = 1e-14;
/// Past this many the solution only steers, and no verdict rests on it.
const MOST_ITERATIONS: usize = 200;

/// Its vectors have an entry for each column of the table, of which it ignores the numbers', and last for the intercept.
pub struct LevelSystem {
    /// The largest category's columns, and `D`: their curvature with their penalty.
    largest: Range<usize>,
    pivots: Vec<f64>,
    /// The rest: the intercept, and then the levels from the smallest category up. All that follows is in this order.
    columns: Vec<usize>,
    /// `C`, with a row for each level of the largest category.
    links: SparseMatrix,
    /// `C' D^-1 C`, where it is cheaper to multiply by than `C`.
    through_largest: Option<SparseMatrix>,
    /// `A`, off the diagonal once for each two.
    diagonal: Vec<f64>,
    off_diagonal: Vec<(u32, u32, f64)>,
    /// The Cholesky factor of the first rows and columns of `S`. The categories after those are `large`.
    factor: Mat<f64>,
    large: Vec<Range<usize>>,
    graph_factors: OnceLock<Vec<Option<approx_chol::Factor>>>,
    is_rough: AtomicBool,
}

fn inverse(pivot: f64) -> f64 {
    if pivot > f64::MIN_POSITIVE { pivot.recip() } else { 0.0 }
}

impl LevelSystem {
    /// Of `sums / weight`, plus `ridge` for each column. The `intercept` is its place in a vector, if there is one.
    pub fn new(sums: &Crosstabs, weight: f64, ridge: &[f64], intercept: Option<usize>, team: &Team) -> Result<Self> {
        let categories = &sums.layout.categories;
        let mut by_size: Vec<usize> = (0..categories.len()).collect();
        by_size.sort_by_key(|&c| categories[c].len());
        let top = by_size.pop().expect("a table has a category");
        let columns: Vec<usize> =
            intercept.into_iter().chain(by_size.iter().flat_map(|&c| categories[c].clone())).collect();
        let mut places = vec![0; ridge.len() + 1];
        columns.iter().enumerate().for_each(|(place, &j)| places[j] = place as u32);

        let (largest, mass_of) = (categories[top].clone(), |j: usize| sums.mass_of(j) / weight);
        let total: f64 = largest.clone().map(mass_of).sum();
        let diagonal = columns.iter().map(|&j| ridge.get(j).map_or(total, |ridge| mass_of(j) + ridge)).collect();
        let with_intercept = columns.iter().skip(1).filter(|_| intercept.is_some());
        let mut off_diagonal: Vec<_> = with_intercept.map(|&j| (0, places[j], mass_of(j))).collect();
        sums.for_each_pair(
            |a, b| a != top && b != top,
            |j, l, sum| off_diagonal.push((places[j], places[l], sum / weight)),
        );
        let links = SparseMatrix::from_entries(largest.len(), columns.len(), |visit| {
            largest.clone().filter(|_| intercept.is_some()).for_each(|j| visit(j - largest.start, 0, mass_of(j)));
            sums.for_each_pair(
                |a, b| a == top || b == top,
                |j, l, sum| {
                    let (own, other) = if largest.contains(&j) { (j, l) } else { (l, j) };
                    visit(own - largest.start, places[other], sum / weight)
                },
            );
        });

        let spans = by_size.iter().map(|&c| places[categories[c].start] as usize).zip(&by_size);
        let spans = spans.map(|(start, &c)| start..start + categories[c].len());
        let large: Vec<_> = spans.filter(|span| !cost::levels_are_dense(span.end, off_diagonal.len())).collect();
        let mut system = Self {
            pivots: largest.clone().map(|j| mass_of(j) + ridge[j]).collect(),
            through_largest: None,
            factor: Mat::new(),
            graph_factors: OnceLock::new(),
            is_rough: AtomicBool::new(false),
            largest,
            columns,
            links,
            diagonal,
            off_diagonal,
            large,
        };
        system.factor = system.factorise(system.large.first().map_or(system.columns.len(), |span| span.start), team)?;
        system.through_largest = system.multiply_links();
        Ok(system)
    }

    /// Where most workers keep to one firm, the firms' own graph is small, and the iterations on it are many.
    fn multiply_links(&self) -> Option<SparseMatrix> {
        let (size, entries) = (self.columns.len(), self.links.entries());
        let products = (0..self.pivots.len()).map(|level| self.links.row(level).count().pow(2)).sum();
        let multiplied = || {
            SparseMatrix::from_entries(size, size, |visit| {
                for (level, &pivot) in self.pivots.iter().enumerate() {
                    for (a, link) in self.links.row(level) {
                        let share = link * inverse(pivot);
                        self.links.row(level).for_each(|(b, other)| visit(a, b as u32, share * other));
                    }
                }
            })
        };
        let is_cheap = !self.large.is_empty() && cost::links_are_worth_multiplying(products, entries);
        is_cheap.then(multiplied).filter(|matrix| matrix.entries() < 2 * entries)
    }

    /// Whether some solution has been cut short.
    pub fn is_rough(&self) -> bool {
        self.is_rough.load(Ordering::Relaxed)
    }

    /// The factor of the first `size` rows and columns of `S`.
    fn factorise(&self, size: usize, team: &Team) -> Result<Mat<f64>> {
        let (mut schur, width, mut gram) = (Mat::zeros(size, size), simd::padded(size), Gram::new(Precision::Double));
        for &(a, b, sum) in self.off_diagonal.iter().filter(|(a, b, _)| (*a.max(b) as usize) < size) {
            schur[(a.max(b) as usize, a.min(b) as usize)] += sum;
        }
        let (mut panel, mut entries) = (vec![], vec![]);
        for (level, &pivot) in self.pivots.iter().enumerate() {
            let root = inverse(pivot).sqrt();
            entries.clear();
            entries
                .extend(self.links.row(level).filter(|entry| entry.0 < size).map(|(place, link)| (place, link * root)));
            if cost::gram_row_by_entry(entries.len() as f64, size) < cost::gram_row(size) {
                for (i, &(a, first)) in entries.iter().enumerate() {
                    entries[i..].iter().for_each(|&(b, second)| schur[(a.max(b), a.min(b))] -= first * second);
                }
            } else {
                let start = panel.len();
                panel.resize(start + width, 0.0);
                entries.iter().for_each(|&(place, value)| panel[start + place] = value);
            }
            if panel.len() == SLAB_ROWS * width || level + 1 == self.pivots.len() {
                gram.add_panel(&mut linalg::lower_columns(schur.as_mut()), -1.0, &panel, team)?;
                panel.clear();
                team.checkpoint()?;
            }
        }
        // A level with no weight gets a pivot of 1, and never has a gradient.
        let own = |a: usize| if inverse(self.diagonal[a]) > 0.0 { self.diagonal[a] } else { 1.0 };
        (0..size).for_each(|a| schur[(a, a)] += own(a));
        cholesky::factorise_with_jitter(&schur, own, JITTER, team)
    }

    /// `A vector`.
    fn rest_times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product: Vec<f64> =
            vector.iter().zip(&self.diagonal).map(|(value, diagonal)| value * diagonal).collect();
        for &(a, b, sum) in &self.off_diagonal {
            product[a as usize] += sum * vector[b as usize];
            product[b as usize] += sum * vector[a as usize];
        }
        product
    }

    /// `S vector`, with the jitter.
    fn schur_times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = self.rest_times(vector);
        product.iter_mut().zip(vector).zip(&self.diagonal).for_each(|((out, value), own)| *out += JITTER * own * value);
        if let Some(matrix) = &self.through_largest {
            product.iter_mut().enumerate().for_each(|(a, out)| *out -= matrix.row_dot(a, vector));
            return product;
        }
        for (level, &pivot) in self.pivots.iter().enumerate() {
            let share = self.links.row_dot(level, vector) * inverse(pivot);
            self.links.add_row(level, -share, &mut product);
        }
        product
    }

    /// Subtracts the system's product with `vector` from `out`.
    pub fn subtract_product(&self, vector: &[f64], out: &mut [f64]) {
        let rest: Vec<f64> = self.columns.iter().map(|&j| vector[j]).collect();
        let mut product = self.rest_times(&rest);
        for (level, j) in self.largest.clone().enumerate() {
            out[j] -= self.pivots[level] * vector[j] + self.links.row_dot(level, &rest);
            self.links.add_row(level, vector[j], &mut product);
        }
        self.columns.iter().zip(product).for_each(|(&j, value)| out[j] -= value);
    }

    /// The solution for a right-hand `side`. A residual that would gain less than `negligible` may be left.
    pub fn solve(&self, side: &[f64], negligible: f64) -> Vec<f64> {
        let (mut solution, mut rest) = (vec![0.0; side.len()], Vec::from_iter(self.columns.iter().map(|&j| side[j])));
        for (level, j) in self.largest.clone().enumerate() {
            solution[j] = side[j] * inverse(self.pivots[level]);
            self.links.add_row(level, -solution[j], &mut rest);
        }
        let rest = if self.large.is_empty() { self.precondition(&rest, None) } else { self.iterate(rest, negligible) };
        for (level, j) in self.largest.clone().enumerate() {
            solution[j] -= self.links.row_dot(level, &rest) * inverse(self.pivots[level]);
        }
        self.columns.iter().zip(rest).for_each(|(&j, value)| solution[j] = value);
        solution
    }

    /// Solves each block of `S` alone: a large one by its graph's factor if that is given, and otherwise by its diagonal.
    fn precondition(&self, residual: &[f64], graph_factors: Option<&[Option<approx_chol::Factor>]>) -> Vec<f64> {
        let (mut solution, dense) = (residual.to_vec(), self.factor.nrows());
        cholesky::solve_forward(self.factor.as_ref(), Diagonal::Stored, &mut solution[..dense]);
        cholesky::solve_backward(self.factor.as_ref(), Diagonal::Stored, &mut solution[..dense]);
        for (number, span) in self.large.iter().enumerate() {
            let own = &mut solution[span.clone()];
            let by_graph = graph_factors.and_then(|factors| factors[number].as_ref()).and_then(|factor| {
                let mut side = own.to_vec();
                side.resize(factor.n(), 0.0);
                factor.solve(&side).ok()
            });
            match by_graph {
                Some(solved) => own.copy_from_slice(&solved[..span.len()]),
                None => own
                    .iter_mut()
                    .zip(&self.diagonal[span.clone()])
                    .for_each(|(value, &pivot)| *value *= inverse(pivot)),
            }
        }
        solution
    }

    /// `S^-1 side`.
    fn iterate(&self, side: Vec<f64>, negligible: f64) -> Vec<f64> {
        let run = |factors, most_iterations| {
            let precondition = |residual: &[f64]| self.precondition(residual, factors);
            let stop = Stop { share: SETTLED, negligible, most_iterations, flat: 0.0 };
            conjugate_gradients(&side, |vector| self.schur_times(vector), precondition, stop)
        };
        if self.graph_factors.get().is_none()
            && let (solution, true) = run(None, cost::ITERATIONS_BY_DIAGONAL)
        {
            return solution;
        }
        let (solution, is_settled) = parallel::without_global_pool(|| {
            let factors =
                self.graph_factors.get_or_init(|| self.large.iter().map(|span| self.factor_graph(span)).collect());
            run(Some(factors), MOST_ITERATIONS)
        });
        self.is_rough.fetch_or(!is_settled, Ordering::Relaxed);
        solution
    }

    /// Of the graph in which the levels of `span` come first, and each level of the largest category that joins some of them.
    fn factor_graph(&self, span: &Range<usize>) -> Option<approx_chol::Factor> {
        let (mut from, mut to, mut weights) = (vec![], vec![], vec![]);
        // What each vertex has on its diagonal beyond its edges.
        let mut surplus: Vec<f64> = self.diagonal[span.clone()].to_vec();
        for (level, &pivot) in self.pivots.iter().enumerate() {
            let edges = self
                .links
                .row(level)
                .filter(|edge| span.contains(&edge.0))
                .map(|(place, link)| (place - span.start, link));
            if edges.clone().nth(1).is_none() {
                edges.for_each(|(vertex, link)| surplus[vertex] -= link * link * inverse(pivot));
                continue;
            }
            let own = surplus.len();
            surplus.push(pivot);
            for (vertex, link) in edges {
                (surplus[own], surplus[vertex]) = (surplus[own] - link, surplus[vertex] - link);
                from.push(own as u32);
                to.push(vertex as u32);
                weights.push(link);
            }
        }
        let jitters = self.diagonal[span.clone()].iter().map(|own| JITTER * own).chain(std::iter::repeat(0.0));
        surplus.iter_mut().zip(jitters).for_each(|(surplus, jitter)| *surplus = surplus.max(0.0) + jitter);
        let graph = Laplacian::weighted(surplus.len(), &from, &to, &weights).ok()?;
        approx_chol::factorize(Sddm::new(graph, &surplus).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of 600 workers has been at `jobs` of 60 firms.
    fn panel(jobs: usize) -> LevelSystem {
        let links = SparseMatrix::from_entries(600, 60, |visit| {
            (0..600 * jobs).for_each(|i| visit(i / jobs, ((i / jobs + i % jobs) % 60) as u32, 1.0 + (i % 3) as f64))
        });
        LevelSystem {
            largest: 60..660,
            pivots: (0..600).map(|level| links.row(level).map(|link| link.1).sum()).collect(),
            columns: (0..60).collect(),
            links,
            through_largest: None,
            diagonal: vec![100.0; 60],
            off_diagonal: vec![],
            factor: Mat::new(),
            large: std::iter::once(0..60).collect(),
            graph_factors: OnceLock::new(),
            is_rough: AtomicBool::new(false),
        }
    }

    #[test]
    fn few_links_are_multiplied_out_and_give_the_same_product() {
        assert!(panel(10).multiply_links().is_none());
        let (mut system, vector) = (panel(2), Vec::from_iter((0..60).map(|i| f64::from(i).sin())));
        let expected = system.schur_times(&vector);
        system.through_largest = Some(system.multiply_links().unwrap());
        assert!(system.schur_times(&vector).iter().zip(expected).all(|(own, expected)| (own - expected).abs() < 1e-10));
    }
}
