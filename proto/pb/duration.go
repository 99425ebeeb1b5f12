package pb

import "time"

// Milliseconds gives a configured time as a duration. People write the largest number they know for "never", so it
// caps at a century, which a time.Duration can hold and add to.
func Milliseconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1000
	return time.Duration(min(n, century)) * time.Millisecond
}
