//! The public operations, written once and expanded into each limiter's `impl` block.
//!
//! They are inherent methods, not a trait's, so that users import nothing to call them.

/// `$receiver` is the type of `self`, and `$life` is how long the store is borrowed. The type
/// supplies `fn target(self) -> (&impl Store, KeyHash)`.
macro_rules! operations {
    ($receiver:ty, $life:lifetime) => {
        /// Takes one unit if it is available now.
        ///
        /// # Errors
        /// If it is not. Nothing is charged.
        #[inline]
        pub fn try_acquire(self: $receiver) -> Result<(), $crate::Denied> {
            let (store, key) = self.target();
            $crate::store::Store::admit(store, key, $crate::algorithm::Take(1))
        }

        /// Takes `cost` units if all are available now. A cost of 0 always passes.
        ///
        /// # Errors
        /// If they are not. Nothing is charged.
        #[inline]
        pub fn try_acquire_n(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            let (store, key) = self.target();
            $crate::store::Store::admit(store, key, $crate::algorithm::Take(cost))
        }

        /// Takes as many units as are available now, `most` at most, and returns how many.
        #[inline]
        #[must_use = "fewer units may have been taken"]
        pub fn try_acquire_up_to(self: $receiver, most: u64) -> u64 {
            let (store, key) = self.target();
            $crate::store::Store::admit(store, key, $crate::algorithm::TakeUpTo(most)).unwrap_or(0)
        }

        /// [`try_acquire_n`](Self::try_acquire_n), with the figures for a response's headers.
        /// **It charges** when it passes; to look without charging, use a cost of 0.
        #[inline]
        pub fn check(self: $receiver, cost: u64) -> $crate::Decision {
            let (store, key) = self.target();
            let (verdict, standing) =
                $crate::store::Store::check(store, key, $crate::algorithm::Take(cost));
            $crate::Decision::new(verdict, standing)
        }

        /// The largest cost that would pass now. Charges nothing.
        #[must_use]
        pub fn available(self: $receiver) -> u64 {
            let (store, key) = self.target();
            $crate::store::Store::look(store, key).available()
        }

        /// Takes a place in line for `cost` units, if it comes up within `max_wait`. The caller
        /// goes after the reservation's [`delay`](crate::Reservation::delay).
        ///
        /// A sliding window has no line: it succeeds only with no delay.
        ///
        /// # Errors
        /// If the wait would be longer than `max_wait` or 4 years, a leaky bucket is full, or the
        /// cost can never fit. Nothing is charged.
        #[inline]
        pub fn reserve(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<$crate::Reservation<$life>, $crate::Denied> {
            let (store, key) = self.target();
            $crate::Reservation::book(store, key, cost, $crate::units::Nanos::wait(max_wait))
        }

        /// Records `cost` units that were already used, also above the limit, and returns how
        /// long until the debt is cleared. Under `closed` that is `Duration::MAX`.
        ///
        /// The record saturates. A sliding window's holds 1,048,574 units a window.
        pub fn charge(self: $receiver, cost: u64) -> std::time::Duration {
            let (store, key) = self.target();
            $crate::store::Store::debit(store, key, cost).clears_in().duration()
        }

        /// Gives back up to `units` that were taken and not used.
        ///
        /// It never lifts the level above the limit, and credits only the current window. A fixed
        /// window whose reservations or debt reach into later windows gets nothing back.
        pub fn refund(self: $receiver, units: u64) {
            let (store, key) = self.target();
            $crate::store::Store::credit(store, key, $crate::algorithm::Credit::Refund(units));
        }

        /// This limit and a cost, as one part of a [`Combined`](crate::Combined) request.
        /// Nothing is charged yet.
        #[inline]
        pub fn claim(self: $receiver, cost: u64) -> $crate::Claim<$life> {
            let (store, key) = self.target();
            $crate::Claim { store, key, cost }
        }

        /// Waits for one unit: [`acquire_n`](Self::acquire_n) with a cost of 1.
        ///
        /// # Errors
        /// At once, if a leaky bucket is full or the policy is `closed`.
        #[cfg(feature = "tokio")]
        pub async fn acquire(self: $receiver) -> Result<(), $crate::Denied> {
            self.acquire_n(1).await
        }

        /// Waits for `cost` units: [`acquire_within`](Self::acquire_within) with no longest wait.
        ///
        /// # Errors
        /// At once, if a leaky bucket is full or the cost can never fit.
        #[cfg(feature = "tokio")]
        pub async fn acquire_n(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            self.acquire_within(cost, std::time::Duration::MAX).await
        }

        /// Reserves `cost` units when first polled, then sleeps once, so callers go in order of
        /// arrival. A sliding window asks again after each sleep instead, and keeps no order.
        ///
        /// Dropping the future [cancels](crate::Reservation::cancel) the reservation.
        ///
        /// # Errors
        /// As soon as it is known that the wait cannot end within `max_wait`. Nothing is charged.
        ///
        /// # Panics
        /// If it has to sleep outside a Tokio runtime that has timers.
        #[cfg(feature = "tokio")]
        pub async fn acquire_within(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<(), $crate::Denied> {
            $crate::wait::asleep(self.claim(cost), max_wait).await
        }

        /// Blocks the thread for one unit.
        ///
        /// # Errors
        /// At once, if a leaky bucket is full or the policy is `closed`.
        pub fn acquire_blocking(self: $receiver) -> Result<(), $crate::Denied> {
            self.acquire_n_blocking(1)
        }

        /// Blocks the thread for `cost` units.
        ///
        /// # Errors
        /// At once, if a leaky bucket is full or the cost can never fit.
        pub fn acquire_n_blocking(self: $receiver, cost: u64) -> Result<(), $crate::Denied> {
            self.acquire_within_blocking(cost, std::time::Duration::MAX)
        }

        /// Reserves `cost` units and blocks the thread until they are due, so callers go in order
        /// of arrival. A sliding window asks again after each sleep instead, and keeps no order.
        ///
        /// # Errors
        /// As soon as it is known that the wait cannot end within `max_wait`. Nothing is charged.
        pub fn acquire_within_blocking(
            self: $receiver,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<(), $crate::Denied> {
            $crate::wait::blocking(self.claim(cost), max_wait)
        }
    };
}

pub(crate) use operations;
