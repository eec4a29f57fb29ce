//! The measures that have a goal, as a table and as a plot.

use std::fmt::Write;
use std::sync::Mutex;

/// Each measure's cost, as a multiple of the most that its goal allows.
static MEASURED: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());

pub fn record(name: &str, cost: f64, allowed: f64) {
    MEASURED.lock().unwrap().push((name.to_owned(), cost / allowed));
}

pub fn report() {
    let measured = MEASURED.lock().unwrap();
    if measured.is_empty() {
        return;
    }
    println!("\ncost against the goal, where 1 or less meets it");
    measured.iter().for_each(|(name, share)| println!("  {name:60} {share:5.2}"));
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/goals.svg");
    std::fs::write(path, plot(&measured)).unwrap();
    println!("  plotted in {path}");
}

fn plot(measured: &[(String, f64)]) -> String {
    const LEFT: f64 = 380.0;
    const ROW: usize = 22;
    let unit = 340.0 / measured.iter().map(|(_, share)| *share).fold(1.0, f64::max);
    let (height, goal) = (ROW * measured.len() + 44, LEFT + unit);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='770' height='{height}' font-family='sans-serif' font-size='12'>\n\
        <rect width='770' height='{height}' fill='white'/>\n\
        <text x='{goal:.0}' y='18' text-anchor='middle'>cost that the goal allows</text>\n\
        <path d='M{goal:.0} 24V{height}' stroke='gray' stroke-dasharray='4'/>\n"
    );
    for (row, (name, share)) in measured.iter().enumerate() {
        let (top, width) = (32 + ROW * row, share * unit);
        let (colour, line) = (if *share <= 1.0 { "#2a7ab0" } else { "#d9822b" }, top + 12);
        writeln!(
            svg,
            "<text x='{}' y='{line}' text-anchor='end'>{name}</text>\
            <rect x='{LEFT}' y='{top}' width='{width:.0}' height='16' fill='{colour}'/>\
            <text x='{:.0}' y='{line}'>{share:.2}</text>",
            LEFT - 8.0,
            goal.max(LEFT + width) + 6.0,
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
