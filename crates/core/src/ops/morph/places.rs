//! Assigns the values of a chain to a few buffers (places), as a compiler assigns registers.

/// Step `i` reads the values `reads[i]` and makes value `i + 1`. Returns the place of each value
/// but the last, which is the output. Value 0 is in place 0. No step writes to a place that it
/// reads.
pub fn assign(reads: &[Vec<usize>]) -> Vec<usize> {
    let last_read = last_reads(reads);
    let mut occupants = vec![0];
    let mut places = vec![0];
    for step in 0..reads.len() - 1 {
        let free = occupants.iter().position(|&value| last_read[value] < step);
        let place = free.unwrap_or(occupants.len());
        occupants.resize(occupants.len().max(place + 1), 0);
        occupants[place] = step + 1;
        places.push(place);
    }
    places
}

/// Like [`assign`], but never reuses place 0, so the input is not overwritten.
pub fn assign_sparing_input(mut reads: Vec<Vec<usize>>) -> Vec<usize> {
    reads.last_mut().expect("a chain has a step").push(0);
    assign(&reads)
}

/// For each value, the last step that reads it.
pub fn last_reads(reads: &[Vec<usize>]) -> Vec<usize> {
    let mut last_read = vec![0; reads.len() + 1];
    for (step, values) in reads.iter().enumerate() {
        values.iter().for_each(|&value| last_read[value] = step);
    }
    last_read
}

pub fn count(places: &[usize]) -> usize {
    places.iter().max().map_or(0, |last| last + 1)
}
