//! The months of the Gregorian calendar.

/// A second, in nanoseconds.
pub(super) const SECOND: i64 = 1_000_000_000;
/// A day, in nanoseconds.
pub(super) const DAY: i64 = 86_400 * SECOND;
/// The days before each month, in a year with no leap day.
const DAYS_BEFORE: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

/// A month, counted from January 1970.
pub(super) type Month = i64;
/// A day, counted from the Unix epoch.
pub(super) type Day = i64;

/// The first month in [`FIRST_DAYS`]. No window opens earlier.
const FIRST_LISTED: Month = -12;
/// The first day of each month up to the year 2260, which is later than any wall time. Keys whose
/// months begin on different dates need several for each decision, and counting the days takes longer.
static FIRST_DAYS: [i32; 3_500] = {
    let mut days = [0; 3_500];
    let mut index = 0;
    while index < days.len() {
        days[index] = count_days_before(FIRST_LISTED + index as Month) as i32;
        index += 1;
    }
    days
};

#[inline(always)]
pub(super) fn first_day(month: Month) -> Day {
    match FIRST_DAYS.get((month - FIRST_LISTED) as usize) {
        Some(day) => Day::from(*day),
        None => count_days_before(month),
    }
}

#[cold]
const fn count_days_before(month: Month) -> Day {
    const fn leap_days_through(year: i64) -> i64 {
        year / 4 - year / 100 + year / 400
    }
    let years = month.div_euclid(12);
    let in_year = month.rem_euclid(12);
    let last_february = if in_year >= 2 { 1970 + years } else { 1969 + years };
    let leap_days = leap_days_through(last_february) - leap_days_through(1969);
    365 * years + DAYS_BEFORE[in_year as usize] + leap_days
}

#[inline(always)]
pub(super) fn month_of(day: Day) -> Month {
    // 400 years have 4,800 months and 146,097 days. No month begins three days off that average, so the
    // estimate is the right month or the one after it.
    let estimate = ((day + 3) * 4_800).div_euclid(146_097);
    estimate - i64::from(first_day(estimate) > day)
}
