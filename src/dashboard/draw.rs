//! The dashboard on the screen.

use mflow_protocol::text::one_line;
use mflow_supervisor::board::{Row, Section, Tone, VIEWS};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};
use unicode_width::UnicodeWidthStr;

use super::state::Dashboard;
use crate::output::{fitted, has_colour};

fn coloured(colour: Color) -> Style {
    if has_colour() { Style::new().fg(colour) } else { Style::new() }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Quiet => Style::new().dim(),
        Tone::Good => coloured(Color::Green),
        Tone::Waiting => coloured(Color::Yellow),
        Tone::Bad => coloured(Color::Red),
    }
}

fn indented(row: &Row) -> Vec<String> {
    let mut cells = row.cells.clone();
    if row.depth > 0 {
        cells[0] = format!("{}└ {}", "  ".repeat(row.depth - 1), cells[0]);
    }
    cells
}

/// No column but the last takes more than a third of the screen, and one that is empty takes none.
fn widths(section: &Section, rows: &[Vec<String>], screen: usize) -> Vec<usize> {
    let width = |column: usize| match rows.iter().map(|cells| cells[column].width()).max() {
        Some(1..) if column + 1 == section.columns.len() => screen,
        Some(widest @ 1..) => widest.max(section.columns[column].width()).min(screen / 3),
        _ => 0,
    };
    let mut left = screen.saturating_sub(2);
    let within = |width: usize| {
        let width = width.min(left);
        left = left.saturating_sub(if width > 0 { width + 2 } else { 0 });
        width
    };
    (0..section.columns.len()).map(width).map(within).collect()
}

fn cells<'a>(
    texts: impl Iterator<Item = &'a str>,
    widths: &[usize],
    style: impl Fn(usize) -> Style,
) -> Vec<Span<'static>> {
    let shown = texts.zip(widths).enumerate().filter(|(_, (_, width))| **width > 0);
    shown
        .map(|(column, (text, width))| Span::styled(fitted(text, *width) + "  ", style(column)))
        .collect()
}

/// The lines of the view, and which of them is chosen.
fn body(dashboard: &Dashboard, screen: usize) -> (Vec<Line<'static>>, Option<usize>) {
    let (mut lines, mut chosen) = (Vec::new(), None);
    for (section, rows) in dashboard.sections() {
        let count = match section.rows.len() {
            0 => String::new(),
            all if all > rows.len() => format!(" {} of {all}", rows.len()),
            all => format!(" {all}"),
        };
        lines.push(Line::from(vec![section.title.bold(), count.dim()]));
        let texts: Vec<_> = rows.iter().map(indented).collect();
        let widths = widths(section, &texts, screen);
        if rows.is_empty() {
            lines.push(Line::from(format!("  {}", section.if_empty)).dim());
        } else if !VIEWS[dashboard.view].is_brief {
            lines.push(
                [
                    vec![Span::raw("  ")],
                    cells(section.columns.iter().copied(), &widths, |_| Style::new().dim()),
                ]
                .concat()
                .into(),
            );
        }
        for (row, texts) in rows.iter().zip(&texts) {
            let is_chosen = dashboard.is_chosen(section.title, row);
            let look = |column| {
                if is_chosen {
                    Style::new().reversed()
                } else if column == 1 {
                    style(row.tone)
                } else {
                    Style::new()
                }
            };
            chosen = chosen.or(is_chosen.then_some(lines.len()));
            let marker = Span::styled(if is_chosen { "› " } else { "  " }, look(0));
            lines.push(
                [vec![marker], cells(texts.iter().map(String::as_str), &widths, look)]
                    .concat()
                    .into(),
            );
        }
        lines.push(Line::default());
    }
    (lines, chosen)
}

pub fn plain(dashboard: &Dashboard) -> String {
    const WIDE: usize = 300;
    let lines = body(dashboard, WIDE).0;
    lines
        .iter()
        .map(|line| line.to_string().replacen('›', " ", 1).trim_end().to_owned() + "\n")
        .collect()
}

fn diff_line(line: &str) -> Line<'_> {
    let tone = match line.as_bytes().first() {
        Some(b'+') => Tone::Good,
        Some(b'-') => Tone::Bad,
        Some(b'@') => Tone::Quiet,
        _ => Tone::Plain,
    };
    Line::styled(line, style(tone))
}

fn footer(dashboard: &Dashboard) -> Line<'static> {
    if let Some(question) = dashboard.asking.as_ref().and_then(|offer| offer.question.as_ref()) {
        return Line::styled(format!("{question} [y/N]"), style(Tone::Waiting).bold());
    }
    let failure =
        dashboard.said.as_ref().and_then(|said| said.as_ref().err()).or(dashboard.trouble.as_ref());
    match (failure, &dashboard.said) {
        (Some(error), _) => Line::styled(
            one_line(&format!("{error}; {}", error.hint)).into_owned(),
            style(Tone::Bad),
        ),
        (None, Some(Ok(said))) => Line::styled(said.clone(), style(Tone::Good)),
        _ => {
            let row = dashboard.chosen();
            let offers = row
                .iter()
                .flat_map(|row| &row.offers)
                .map(|offer| (offer.key.to_string(), offer.label.to_lowercase()));
            let fixed: &[_] = match row.and_then(|row| row.detail.as_ref()) {
                _ if dashboard.page.is_some() => &[("↑↓", "scroll"), ("esc", "back")],
                Some(_) => &[("enter", "open"), ("tab", "next view"), ("q", "quit")],
                None => &[("↑↓", "choose"), ("tab", "next view"), ("q", "quit")],
            };
            let keys = offers
                .chain(fixed.iter().map(|(key, label)| ((*key).to_owned(), (*label).to_owned())));
            keys.flat_map(|(key, label)| [key.bold(), format!(" {label}  ").dim()]).collect()
        }
    }
}

pub fn draw(frame: &mut Frame<'_>, dashboard: &mut Dashboard) {
    let (screen, last_word) = (usize::from(frame.area().width).max(1), footer(dashboard));
    let footer_rows = if last_word.width() > screen { 3 } else { 1 };
    let [title, tabs, _, main, bottom] = Layout::vertical(
        [1, 1, 1]
            .map(Constraint::Length)
            .into_iter()
            .chain([Constraint::Fill(1), Constraint::Length(footer_rows)]),
    )
    .areas(frame.area());
    dashboard.height = main.height.into();

    let (root, headline) = dashboard
        .snapshot
        .as_ref()
        .map(|it| (it.root.to_string(), it.headline.clone()))
        .unwrap_or_default();
    let name = root.rsplit('/').next().unwrap_or_default();
    frame.render_widget(
        Line::from(vec!["mflow ".bold(), format!("{name}  ").into(), headline.dim()]),
        title,
    );
    let tab = |(index, view): (usize, &mflow_supervisor::board::View)| {
        let label = format!(" {} {} ", index + 1, view.name);
        if index == dashboard.view { label.reversed().bold() } else { label.into() }
    };
    frame.render_widget(VIEWS.iter().enumerate().map(tab).collect::<Line<'_>>(), tabs);
    frame.render_widget(Paragraph::new(last_word).wrap(Wrap { trim: true }), bottom);

    if let Some((lines, top)) = &dashboard.page {
        let lines: Vec<_> =
            lines.iter().skip(*top).take(dashboard.height).map(|line| diff_line(line)).collect();
        return frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), main);
    }
    let (lines, chosen) = body(dashboard, screen);
    // A section's title and headings stay in sight above its first row.
    let within = |at: usize| {
        dashboard.scroll.min(at.saturating_sub(2)).max((at + 1).saturating_sub(dashboard.height))
    };
    dashboard.scroll =
        chosen.map_or(dashboard.scroll, within).min(lines.len().saturating_sub(dashboard.height));
    frame.render_widget(
        Paragraph::new(
            lines.into_iter().skip(dashboard.scroll).take(dashboard.height).collect::<Vec<_>>(),
        ),
        main,
    );
}
