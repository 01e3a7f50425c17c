package batch

import "time"

var clockStart = time.Now()

// clock is monotonic, and cheaper to read than time.Now.
func clock() time.Duration { return time.Since(clockStart) }

// A timer calls one function, which clears armed. Both are used under the queue's lock.
type timer struct {
	timer *time.Timer
	armed bool
}

func (t *timer) set(after time.Duration, call func()) {
	t.armed = true
	if t.timer == nil {
		t.timer = time.AfterFunc(after, call)
	} else {
		t.timer.Reset(after)
	}
}

func (t *timer) stop() {
	if t.armed && t.timer.Stop() {
		t.armed = false
	}
}
