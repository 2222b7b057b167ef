//! The public operations, written once and expanded into each limiter's `impl` block.
//!
//! They are inherent methods, so that users import nothing to call them, and their futures are not boxed.

/// `$receiver` is the type of `self`, and `$life` is how long the store is borrowed. The receiver
/// must be a [`PlainCall`](crate::request::PlainCall), and its method `local` gives all other operations.
macro_rules! operations {
    ($receiver:ty, $life:lifetime) => {
        /// Takes one unit if it is available now.
        ///
        /// # Errors
        /// If it is not. Nothing is charged.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("1/s".parse()?, clock);
        /// assert!(limiter.try_acquire().is_ok());
        /// assert_eq!(limiter.try_acquire().unwrap_err().retry_after().unwrap().as_secs(), 1);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[inline]
        pub fn try_acquire(self: $receiver) -> Result<(), $crate::Denied> {
            self.take_now(1)
        }

        /// Takes `cost` units if all are available now. A cost of 0 always passes.
        ///
        /// # Errors
        /// If they are not. Nothing is charged.
        #[inline]
        pub fn try_acquire_n(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            self.take_now(cost)
        }

        /// Takes as many units as are available now, `most` at most, and returns how many.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("10/s".parse()?, clock);
        /// assert_eq!([7, 7, 7].map(|most| limiter.try_acquire_up_to(most)), [7, 3, 0]);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[inline]
        #[must_use = "fewer units may have been taken"]
        pub fn try_acquire_up_to(self: $receiver, most: u64) -> u64 {
            match self.take(most, $crate::request::IfRefused::Leave) {
                Ok(()) => most,
                Err(_) => self.local().take_up_to(most),
            }
        }

        /// Takes `cost` units as [`try_acquire_n`](Self::try_acquire_n) does, and also tells what is left, as for a response's headers.
        /// **It charges** when it passes; to look without charging, use a cost of 0.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("10/s".parse()?, clock);
        /// let decision = limiter.check(3);
        /// assert!(decision.is_admitted());
        /// assert_eq!((decision.remaining(), decision.retry_after()), (7, None));
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[inline]
        pub fn check(self: $receiver, cost: u64) -> $crate::Decision {
            self.check_now(cost)
        }

        /// The largest cost that would pass now. Charges nothing.
        #[must_use]
        pub fn available(self: $receiver) -> u64 {
            self.local().available()
        }

        /// Tells what is left, the policy, any pause and the number of waiters. It changes nothing, and is not counted as a call.
        #[must_use]
        pub fn usage(self: $receiver) -> $crate::Usage {
            self.local().usage()
        }

        /// Reserves `cost` units for the first time at which they fit, if that is within `max_wait`.
        /// The caller goes after the [`delay`](crate::Reservation::delay). A reservation comes before
        /// callers who wait in the queue.
        ///
        /// A sliding or rolling window, and one with `start=first`, cannot reserve ahead: they
        /// succeed only with no delay.
        ///
        /// # Errors
        /// If the wait would be longer than `max_wait` or 4 years, a leaky bucket is full, or the
        /// cost can never fit. Nothing is charged.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// # use std::time::Duration;
        /// let limiter = tickgate::Limiter::with_clock("1/s".parse()?, clock);
        /// limiter.try_acquire()?;
        /// assert_eq!(limiter.reserve(1, Duration::MAX)?.delay(), Duration::from_secs(1));
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[inline]
        pub fn reserve(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<$crate::Reservation<$life>, $crate::Denied> {
            $crate::Reservation::new(self, cost, $crate::base::Nanos::wait(max_wait))
        }

        /// Records `cost` units that were already used, also above the limit, and returns how
        /// long until the debt is cleared. Under `closed` that is `Duration::MAX`.
        ///
        /// The record saturates instead of overflowing. A sliding window records 1,048,574 units in one window at most.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("10/s".parse()?, clock);
        /// assert_eq!(limiter.charge(30).as_secs(), 2);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn charge(self: $receiver, cost: u64) -> std::time::Duration {
            self.local().charge(cost).duration()
        }

        /// Leaves `units` available at most, and charges the rest. Call it when a server says that less is left than this
        /// limit has. It never gives anything back, and the limit goes on earning at its rate.
        ///
        /// Waiters are served from what is left. A leaky bucket saves nothing up, so it is charged one unit at most.
        /// Under `unlimited` this does nothing. If other threads hold leases, those are charged on top.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let tokens = tickgate::Limiter::with_clock("30_000/min".parse()?, clock);
        /// tokens.lower_available(1_200);
        /// tokens.lower_available(9_000);
        /// assert_eq!(tokens.available(), 1_200);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn lower_available(self: $receiver, units: u64) {
            self.local().lower_available(units);
        }

        /// Gives back up to `units` that were taken and not used.
        ///
        /// It never lifts the level above the limit, and credits only the current window. A fixed
        /// window whose reservations reach into later windows gets nothing back. If the window may
        /// have changed since the units were taken, use [`correct`](Self::correct).
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("10/s".parse()?, clock);
        /// limiter.try_acquire_n(10)?;
        /// limiter.refund(4);
        /// assert_eq!(limiter.available(), 4);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn refund(self: $receiver, units: u64) {
            self.local().refund(units);
        }

        /// Replaces an estimated cost with the `actual` one. `decision` is what this limit returned for the estimate.
        ///
        /// If `actual` is higher, the difference is charged now. If it is lower, a bucket gets the difference back, and a
        /// window gets it back only as far as the charge still counts there. If the decision was a refusal, this does nothing.
        /// Call it once for a decision, and not after a [`reset`](Self::reset).
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let tokens = tickgate::Limiter::with_clock("fixed-window 1000/min".parse()?, clock);
        /// let decision = tokens.check(800);
        /// tokens.correct(&decision, 250);
        /// assert_eq!(tokens.available(), 750);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn correct(self: $receiver, decision: &$crate::Decision, actual: u64) {
            self.local().correct(decision, actual);
        }

        /// Lets nothing pass for `duration`, as for a lockout or an upstream's `Retry-After`. It works under any policy,
        /// lasts 4 years at most, and never shortens an earlier pause. Waiters are held too, but reservations keep their times.
        ///
        /// Afterwards a bucket resumes with one unit at most, and a window with the count that it has.
        ///
        /// ```
        /// # use std::time::Duration;
        /// # let clock = tickgate::ManualClock::new();
        /// let upstream = tickgate::Limiter::with_clock("100/s".parse()?, clock);
        /// upstream.pause(Duration::from_secs(30));
        /// assert_eq!(upstream.check(1).retry_after(), Some(Duration::from_secs(30)));
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn pause(self: $receiver, duration: std::time::Duration) {
            self.local().pause($crate::base::Nanos::wait(duration));
        }

        /// Forgets what has been used and ends any pause, so that the whole limit is available. Those
        /// who wait go as soon as they fit.
        ///
        /// In a full table, a key may [share](crate::WhenFull::Share) its use or its pause with other keys. That part stays,
        /// since ending it would free those keys too. If other threads still hold leases, what they have spent of them is
        /// charged after the reset.
        ///
        /// ```
        /// let upstream = tickgate::Limiter::new("100/s".parse()?);
        /// upstream.pause(std::time::Duration::from_secs(3_600));
        /// upstream.reset();
        /// assert_eq!(upstream.available(), 100);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn reset(self: $receiver) {
            self.local().reset();
        }

        /// This limit and a cost, as one part of a [`Combined`](crate::Combined) request.
        /// Nothing is charged yet.
        #[inline]
        pub fn claim(self: $receiver, cost: u64) -> $crate::Claim<$life> {
            $crate::Claim { limit: self.stored(), cost }
        }

        /// How many callers wait for this limit. It takes the queue's lock.
        #[must_use]
        pub fn waiting(self: $receiver) -> usize {
            self.local().waiting()
        }

        /// Waits for one unit: [`acquire_n`](Self::acquire_n) with a cost of 1.
        ///
        /// # Errors
        /// If a leaky bucket is full, or the policy is or becomes `closed`.
        ///
        /// ```
        /// # #[tokio::main(flavor = "current_thread")]
        /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
        /// let limiter = tickgate::Limiter::new("500/s burst=1".parse()?);
        /// for _ in 0..5 {
        ///     limiter.acquire().await?; // 2 ms apart
        /// }
        /// # Ok(()) }
        /// ```
        #[cfg(any(feature = "tokio", feature = "async"))]
        #[inline]
        pub fn acquire(self: $receiver) -> impl Future<Output = Result<(), $crate::Denied>> + Send {
            self.acquire_n(1)
        }

        /// Waits for `cost` units: [`acquire_within`](Self::acquire_within) with no longest wait.
        ///
        /// # Errors
        /// If a leaky bucket is full, or the cost cannot fit, now or after a change.
        #[cfg(any(feature = "tokio", feature = "async"))]
        #[inline]
        pub fn acquire_n(
            self: $receiver,
            cost: u64,
        ) -> impl Future<Output = Result<(), $crate::Denied>> + Send {
            $crate::request::Acquire::new(
                #[inline(always)]
                move || self.start(cost, $crate::base::Nanos::MAX_WAIT),
            )
        }

        /// Takes `cost` units, and queues for them if it must. It joins when it is first
        /// polled, and callers go in order of arrival. Dropping the future leaves the queue, at no
        /// cost to the others.
        ///
        /// # Errors
        /// As soon as it is known that the wait cannot end within `max_wait`, or if a leaky bucket
        /// is full. Nothing is charged.
        ///
        /// # Panics
        /// If it has to sleep in a Tokio runtime without timers or, without the feature `async`,
        /// outside one.
        #[cfg(any(feature = "tokio", feature = "async"))]
        #[inline]
        pub fn acquire_within(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> impl Future<Output = Result<(), $crate::Denied>> + Send {
            let max_wait = $crate::base::Nanos::wait(max_wait);
            $crate::request::Acquire::new(
                #[inline(always)]
                move || self.start(cost, max_wait),
            )
        }

        /// [`acquire_within`](Self::acquire_within), with the status of [`check`](Self::check) as
        /// it is when the wait ends.
        #[cfg(any(feature = "tokio", feature = "async"))]
        pub fn check_within(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> impl Future<Output = $crate::Decision> + Send {
            let max_wait = $crate::base::Nanos::wait(max_wait);
            $crate::request::Acquire::new(move || self.start_checking(cost, max_wait))
        }

        /// Waits for a `cost` of any size, also one above the limit. What is available now is taken at once, and the
        /// rest in pieces of about 10 ms' worth. Each piece goes to the back of the queue, so others get their
        /// turns in between. In `stats`, each piece counts as a call.
        ///
        /// The pieces follow any change of policy. If you drop the future, the pieces that were granted stay charged,
        /// and no more.
        ///
        /// # Errors
        /// If the policy is or becomes `closed`. The pieces that were granted stay charged.
        ///
        /// # Panics
        /// As [`acquire_within`](Self::acquire_within).
        #[cfg(any(feature = "tokio", feature = "async"))]
        pub fn acquire_in_parts(
            self: $receiver,
            cost: u64,
        ) -> impl Future<Output = Result<(), $crate::Denied>> + Send {
            $crate::local::in_parts::acquire(self, cost)
        }

        /// Blocks the thread for a `cost` of any size, also one above the limit. What is available now is taken at once,
        /// and the rest in pieces of about 10 ms' worth. Others get their turns in between.
        ///
        /// # Errors
        /// If the policy is or becomes `closed`. The pieces that were granted stay charged.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let disk = tickgate::Limiter::with_clock("200MB/s burst=4MB".parse()?, clock.clone());
        /// disk.acquire_in_parts_blocking(64_000_000)?;
        /// assert_eq!(clock.now().as_millis(), 300);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[inline]
        pub fn acquire_in_parts_blocking(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            $crate::local::in_parts::block(self, cost)
        }

        /// Blocks the thread for one unit.
        ///
        /// # Errors
        /// If a leaky bucket is full, or the policy is or becomes `closed`.
        ///
        /// ```
        /// # let clock = tickgate::ManualClock::new();
        /// let limiter = tickgate::Limiter::with_clock("10/s burst=1".parse()?, clock);
        /// for _ in 0..5 {
        ///     limiter.acquire_blocking()?; // 100 ms apart
        /// }
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn acquire_blocking(self: $receiver) -> Result<(), $crate::Denied> {
            self.acquire_n_blocking(1)
        }

        /// Blocks the thread for `cost` units.
        ///
        /// # Errors
        /// If a leaky bucket is full, or the cost cannot fit, now or after a change.
        pub fn acquire_n_blocking(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            self.acquire_within_blocking(cost, std::time::Duration::MAX)
        }

        /// Takes `cost` units, and blocks the thread in the queue for them if it must. Threads and tasks
        /// share one queue, and go in order of arrival.
        ///
        /// # Errors
        /// As soon as it is known that the wait cannot end within `max_wait`, or if a leaky bucket
        /// is full. Nothing is charged.
        pub fn acquire_within_blocking(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<(), $crate::Denied> {
            self.start(cost, $crate::base::Nanos::wait(max_wait)).block()
        }

        /// [`acquire_within_blocking`](Self::acquire_within_blocking), with the status of
        /// [`check`](Self::check) as it is when the wait ends.
        pub fn check_within_blocking(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> $crate::Decision {
            self.start_checking(cost, $crate::base::Nanos::wait(max_wait)).block()
        }
    };
}

pub(super) use operations;
