//! Concludes from a column's profile what its type is, and how its values are spelled.

use super::profile::{KINDS, ORDERS, Profile, SURELY_TEXT, Seen};
use crate::model::file_options::DecimalSeparator::{self, Comma, Point};
use crate::model::file_options::{DateOrder, FileReading};
use crate::model::types::{Digits, LogicalType};

/// What a column's file as a whole shows.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Of its columns that hold only numbers or only dates.
    pub seen: Seen,
    pub delimiter: Option<u8>,
    pub options: &'a FileReading,
}

#[derive(Debug, Clone, Copy)]
pub struct Spelling {
    pub separator: DecimalSeparator,
    pub order: DateOrder,
    pub century_start: u32,
    /// Each value is spelled as we would spell it.
    pub is_regular: bool,
}

pub struct Verdict {
    /// `None` where it holds no value.
    pub logical: Option<LogicalType>,
    pub spelling: Spelling,
    /// Why it can't be read as numbers, and why not as dates.
    pub doubts: [Option<String>; 2],
}

impl Profile {
    /// What it can tell the other columns of its file.
    pub fn testimony(&self) -> Seen {
        if self.seen.intersects(Seen::TEXT | Seen::NESTED) { Seen::empty() } else { self.seen }
    }

    /// The line of the first of a few words among numbers or dates, such as a total or `n/a`.
    pub fn stray_text(&self, rows: u64) -> Option<u64> {
        let is_few = self.texts == 1 || (1..=u64::from(SURELY_TEXT).min(rows / 10)).contains(&self.texts.into());
        self.first_text_line.filter(|_| is_few && self.seen.intersects(Seen::NUMBER | Seen::DATE))
    }

    pub fn is_empty(&self) -> bool {
        !self.seen.intersects(KINDS)
    }

    pub fn verdict(&self, context: Context<'_>) -> Verdict {
        let (separator, order) = (self.separator(context), self.order(context));
        let (seen, line) = (self.seen, self.doubtful_line.unwrap_or_default());
        let mut doubts = [
            separator.is_none().then(|| format!("line {line} has a number whose comma or point may or may not be the decimal one; set `decimal_separator`")),
            order.is_none().then(|| format!("line {line} has a date like 03/04/2026, whose day and month could be either way round; set `date_order`")),
        ];
        if seen.contains(Seen::SHORT_YEAR) && context.options.century_start.is_none() {
            let also = if order.is_none() { " and `date_order`" } else { "" };
            doubts[1] = Some(format!(
                "line {line} has a year of two digits, which could be in any century; set `century_start`{also}"
            ));
        }
        let kinds = seen & KINDS;
        let logical = match kinds {
            _ if kinds.is_empty() => None,
            _ if kinds.contains(Seen::NESTED) => Some(LogicalType::Json { normalized: false }),
            Seen::BOOL => Some(LogicalType::Bool),
            Seen::UUID => Some(LogicalType::Uuid),
            Seen::TIME => Some(LogicalType::Time { fraction: 6 }),
            _ if kinds - Seen::SPECIAL == Seen::NUMBER => Some(self.number_type(separator, context)),
            _ if kinds - Seen::ENDLESS == Seen::DATE => Some(self.date_type(order)),
            _ => Some(LogicalType::TEXT),
        };
        let separator = separator.unwrap_or(Point);
        let is_regular = !seen.intersects(Seen::IRREGULAR | Seen::TIME)
            && (separator == Point || self.scales[0] == 0)
            && (!seen.contains(Seen::WALL_TIME) || !seen.contains(Seen::MIDNIGHT));
        let spelling = Spelling {
            separator,
            order: order.unwrap_or(DateOrder::Dmy),
            century_start: context.options.century_start.unwrap_or(2000),
            is_regular,
        };
        Verdict { logical, spelling, doubts }
    }

    /// `None` where it could be either.
    fn separator(&self, Context { seen: file, delimiter, options }: Context<'_>) -> Option<DecimalSeparator> {
        let (own, commas_delimit) = (self.seen, delimiter == Some(b','));
        let is_open = own.intersects(Seen::POINT_OR_THOUSANDS | Seen::COMMA_OR_THOUSANDS | Seen::DOTTED);
        match (file.contains(Seen::ONLY_WITH_POINT), file.contains(Seen::ONLY_WITH_COMMA)) {
            _ if options.decimal_separator.is_some() => options.decimal_separator,
            _ if own.contains(Seen::ONLY_WITH_POINT) => Some(Point),
            // Between commas, "1,5" is as likely to be a list.
            (has_points, _) if own.contains(Seen::ONLY_WITH_COMMA) && commas_delimit => has_points.then_some(Point),
            _ if own.contains(Seen::ONLY_WITH_COMMA) => Some(Comma),
            (true, false) => Some(Point),
            (false, true) if is_open && delimiter == Some(b';') => Some(Comma),
            (false, true) if is_open && !commas_delimit => {
                (!own.intersects(Seen::POINT_OR_THOUSANDS | Seen::DOTTED)).then_some(Comma)
            }
            _ if own.contains(Seen::COMMA_OR_THOUSANDS) || (is_open && delimiter == Some(b';')) => None,
            _ => Some(Point),
        }
    }

    fn number_type(&self, separator: Option<DecimalSeparator>, context: Context<'_>) -> LogicalType {
        let (scale, misfits) = match separator {
            Some(Point) => (self.scales[0], Seen::ONLY_WITH_COMMA | Seen::DOTTED),
            Some(Comma) => (self.scales[1], Seen::ONLY_WITH_POINT),
            None => return LogicalType::Decimal(None),
        };
        let may_be_codes =
            self.seen.contains(Seen::CODE_LIKE) && scale == 0 && context.options.decimal_separator.is_none();
        match self.whole + scale {
            _ if self.seen.intersects(misfits) || may_be_codes => LogicalType::TEXT,
            _ if self.seen.contains(Seen::SPECIAL) => LogicalType::Decimal(None),
            _ if scale == 0 && !self.seen.contains(Seen::BEYOND_64_BITS) => LogicalType::INT64,
            precision @ ..=38 => {
                LogicalType::Decimal(Some(Digits { precision: precision as i32, scale: scale as i32 }))
            }
            _ => LogicalType::Decimal(None),
        }
    }

    /// `None` where it could be more than one.
    fn order(&self, Context { seen: file, options, .. }: Context<'_>) -> Option<DateOrder> {
        let left = |seen: Seen| {
            ORDERS.into_iter().filter(move |(_, ruled_out)| !seen.contains(*ruled_out)).map(|(order, _)| order)
        };
        let only = |seen: Seen| left(seen).next().filter(|_| left(seen).count() == 1);
        let likeliest = || {
            (!self.seen.contains(Seen::OPEN_ORDER) || left(self.seen).count() == 0)
                .then(|| left(self.seen).next().unwrap_or(DateOrder::Dmy))
        };
        options.date_order.or(only(self.seen)).or(only(self.seen | file)).or_else(likeliest)
    }

    fn date_type(&self, order: Option<DateOrder>) -> LogicalType {
        let is_ruled_out = ORDERS.iter().any(|(own, ruled_out)| Some(*own) == order && self.seen.contains(*ruled_out));
        match (self.seen.contains(Seen::ZONED), self.seen.contains(Seen::UNZONED)) {
            (true, true) => LogicalType::TEXT,
            _ if is_ruled_out => LogicalType::TEXT,
            (true, false) => LogicalType::Instant { fraction: 6 },
            _ if self.seen.contains(Seen::WALL_TIME) => LogicalType::Timestamp { fraction: 6 },
            _ => LogicalType::Date,
        }
    }
}
