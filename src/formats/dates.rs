//! Dates and times as people write them.

use crate::engine::value::temporal::{self, Moment};
use crate::model::file_options::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date whose parts have been found, and perhaps not yet their meaning.
#[derive(Debug, Clone, Copy)]
pub struct Date<'a> {
    parts: [i64; 3],
    /// Where the spelling shows it.
    pub order: Option<DateOrder>,
    pub has_short_year: bool,
    /// Nearly all who write dates with points put the day first.
    pub is_dotted: bool,
    pub clock: &'a str,
}

#[derive(Clone, Copy)]
enum Part {
    /// With its count of digits.
    Number(i64, usize),
    Month(i64),
}

fn take_part(text: &str) -> Option<(Part, &str)> {
    let length = |is: fn(&u8) -> bool| text.bytes().take_while(is).count();
    if let digits @ 1..=4 = length(u8::is_ascii_digit) {
        let rest = &text[digits..];
        let rest = ["st", "nd", "rd", "th"].iter().find_map(|ending| rest.strip_prefix(ending)).unwrap_or(rest);
        return Some((Part::Number(text[..digits].parse().ok()?, digits), rest));
    }
    let (word, rest) = text.split_at(length(u8::is_ascii_alphabetic));
    let is_it =
        |month: &&str| word.len() >= 3 && month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    Some((Part::Month(MONTHS.iter().position(is_it)? as i64 + 1), rest))
}

fn take_gap(text: &str) -> Option<(&'static str, &str)> {
    [", ", ". ", "/", "-", ".", " "].into_iter().find_map(|gap| Some((gap, text.strip_prefix(gap)?)))
}

impl<'a> Date<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        use Part::{Month, Number};
        let (first, rest) = take_part(text)?;
        let (gap, rest) = take_gap(rest)?;
        let (second, rest) = take_part(rest)?;
        let (other_gap, rest) = take_gap(rest)?;
        let (third, rest) = take_part(rest)?;
        let clock =
            if rest.is_empty() { rest } else { rest.trim_start_matches(',').strip_prefix([' ', 'T'])?.trim_start() };
        let (is_even, is_dotted) = (gap == other_gap && !matches!(gap, " " | ", "), gap.starts_with('.'));
        let (parts, order, year_digits) = match (first, second, third) {
            (Number(year, 4), Month(month), Number(day, ..=2)) => ([year, month, day], Some(DateOrder::Ymd), 4),
            (Number(day, ..=2), Month(month), Number(year, digits @ (2 | 4))) => {
                ([day, month, year], Some(DateOrder::Dmy), digits)
            }
            (Month(month), Number(day, ..=2), Number(year, digits @ (2 | 4))) => {
                ([month, day, year], Some(DateOrder::Mdy), digits)
            }
            _ if !is_even => return None,
            (Number(year, 4), Number(month, ..=2), Number(day, ..=2)) => ([year, month, day], Some(DateOrder::Ymd), 4),
            (Number(one, ..=2), Number(other, ..=2), Number(year, 4)) => ([one, other, year], None, 4),
            // Such as `1.2.10`, which is a version.
            (Number(_, 1), ..) | (_, Number(_, 1), _) if gap != "/" => return None,
            (Number(one, ..=2), Number(other, ..=2), Number(year, 2)) => ([one, other, year], None, 2),
            _ => return None,
        };
        Some(Self { parts, order, has_short_year: year_digits == 2, is_dotted, clock })
    }

    /// Since 1970. `None` where there is no such day.
    pub fn days(&self, order: DateOrder, century_start: u32) -> Option<i64> {
        let (year, month, day) = match (self.order.unwrap_or(order), self.parts) {
            (DateOrder::Ymd, [year, month, day])
            | (DateOrder::Dmy, [day, month, year])
            | (DateOrder::Mdy, [month, day, year]) => (year, month, day),
        };
        let start = i64::from(century_start);
        let year = if self.has_short_year { start + (year - start).rem_euclid(100) } else { year };
        temporal::days_since_1970(year, month, day).filter(|_| year > 0)
    }

    /// Its time, as on the first day of 1970.
    pub fn time(&self) -> Option<Moment> {
        if self.clock.is_empty() {
            Some(Moment::at(0, false))
        } else {
            temporal::parse_moment(&format!("1970-01-01 {}", clock(self.clock)?))
        }
    }
}

/// A time of day in the form of ISO 8601, if it is in one that people use.
pub fn clock(text: &str) -> Option<String> {
    let (hours, rest) = text
        .split_once(':')
        .filter(|(hours, _)| hours.len() <= 2 && hours.bytes().all(|byte| byte.is_ascii_digit()))?;
    let (hours, rest): (u8, _) = (hours.parse().ok()?, rest.to_ascii_uppercase().replace(',', "."));
    let half_day = |mark: &str| rest.strip_suffix(mark).map(str::trim_end).filter(|_| (1..=12).contains(&hours));
    let (hours, rest) = match (half_day("AM"), half_day("PM")) {
        (Some(rest), _) => (hours % 12, rest),
        (_, Some(rest)) => (hours % 12 + 12, rest),
        _ => (hours, &rest[..]),
    };
    Some(format!("{hours:02}:{}", rest.replace("UTC", "Z").replace("GMT", "Z")))
}
