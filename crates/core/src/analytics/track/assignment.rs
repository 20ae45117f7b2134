//! The matching of rows to columns with the highest total gain, where few pairs have any gain.

/// A pair that may be matched. `gain` is positive.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub row: usize,
    pub column: usize,
    pub gain: f64,
}

#[derive(Clone, Copy, Default)]
struct Column {
    price: f64,
    /// The pair that holds it.
    held_by: Option<usize>,
    /// In the current search: its distance, the pair that leads to it, and whether that is final.
    reached: Option<(f64, usize)>,
    is_settled: bool,
}

/// Keeps its memory from one call to the next.
#[derive(Default)]
pub struct Assignment {
    columns: Vec<Column>,
    matched: Vec<Option<usize>>,
    starts: Vec<usize>,
    reached: Vec<usize>,
}

impl Assignment {
    /// For each row, the index of its pair. `pairs` are in the order of their rows.
    ///
    /// This is the Hungarian method with shortest augmenting paths. A path may also end with a row
    /// that goes without, so each search stays among near neighbours.
    pub fn solve(&mut self, pairs: &[Pair], rows: usize, columns: usize) -> &[Option<usize>] {
        self.columns.clear();
        self.columns.resize(columns, Column::default());
        self.matched.clear();
        self.matched.resize(rows, None);
        self.starts.clear();
        self.starts.resize(rows + 1, 0);
        pairs.iter().for_each(|pair| self.starts[pair.row + 1] += 1);
        (0..rows).for_each(|row| self.starts[row + 1] += self.starts[row]);
        (0..rows).for_each(|row| self.add_row(pairs, row));
        &self.matched
    }

    fn add_row(&mut self, pairs: &[Pair], first: usize) {
        // The row that is cheapest to leave without, and at what distance.
        let (mut row, mut distance, mut loser) = (first, 0.0, (first, 0.0));
        let (free, length) = loop {
            if distance < loser.1 {
                loser = (row, distance);
            }
            let of_row = self.starts[row]..self.starts[row + 1];
            for (index, pair) in of_row.clone().zip(&pairs[of_row]) {
                let column = &mut self.columns[pair.column];
                let through = distance - pair.gain + column.price;
                if column.reached.is_none() {
                    self.reached.push(pair.column);
                }
                if !column.is_settled && column.reached.is_none_or(|(old, _)| through < old) {
                    column.reached = Some((through, index));
                }
            }
            let open = self.reached.iter().filter(|&&it| !self.columns[it].is_settled);
            let open = open.filter_map(|&it| Some((it, self.columns[it].reached?.0)));
            let nearest = open.min_by(|a, b| a.1.total_cmp(&b.1));
            let Some((nearest, length)) = nearest.filter(|it| it.1 < loser.1) else {
                break (self.matched[loser.0].take().map(|it| pairs[it].column), loser.1);
            };
            let column = &mut self.columns[nearest];
            let Some(holder) = column.held_by else { break (Some(nearest), length) };
            column.is_settled = true;
            (row, distance) = (pairs[holder].row, length + pairs[holder].gain - column.price);
        };
        let mut next = free;
        while let Some(column) = next.map(|it| &mut self.columns[it]) {
            let (_, pair) = column.reached.expect("it is on the path");
            column.held_by = Some(pair);
            next = self.matched[pairs[pair].row].replace(pair).map(|old| pairs[old].column);
        }
        for index in self.reached.drain(..) {
            let column = &mut self.columns[index];
            if let (true, Some((distance, _))) = (column.is_settled, column.reached) {
                column.price += length - distance;
            }
            (column.reached, column.is_settled) = (None, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best_by_trying_all(pairs: &[Pair], rows: u32, columns: u32) -> f64 {
        let Some((pair, rest)) = pairs.split_first() else { return 0.0 };
        let (row, column) = (1 << pair.row, 1 << pair.column);
        let with = (rows & row == 0 && columns & column == 0)
            .then(|| pair.gain + best_by_trying_all(rest, rows | row, columns | column));
        best_by_trying_all(rest, rows, columns).max(with.unwrap_or(0.0))
    }

    #[test]
    fn no_matching_gains_more() {
        let (mut random, mut assignment) = (fastrand::Rng::with_seed(25), Assignment::default());
        for _ in 0..2000 {
            let (rows, columns, mut pairs) = (random.usize(..7), random.usize(1..7), Vec::new());
            for (row, column) in (0..rows * columns).map(|cell| (cell / columns, cell % columns)) {
                let gain = f64::from(random.u8(1..12));
                pairs.extend(random.bool().then_some(Pair { row, column, gain }));
            }
            let chosen = assignment.solve(&pairs, rows, columns).iter().flatten();
            let chosen = Vec::from_iter(chosen.map(|&index| pairs[index]));
            let taken = chosen.iter().fold(0_u32, |taken, pair| taken | 1 << pair.column);
            assert_eq!(taken.count_ones() as usize, chosen.len());
            let gain: f64 = chosen.iter().map(|pair| pair.gain).sum();
            assert_eq!(gain, best_by_trying_all(&pairs, 0, 0), "{pairs:?}");
        }
    }
}
