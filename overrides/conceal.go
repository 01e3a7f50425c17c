package overrides

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

const (
	concealedPrefix = "hidden:"
	hintDigits      = 4
)

// Conceal returns a name for a key that may be a secret. An override with that name as its Key applies to
// the key, and Redis holds only hashes of it. Numbers set for the key itself win over those set for the name.
func Conceal(key string) string {
	key = storedKey(key)
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s%0*x%x", concealedPrefix, hintDigits, hint(key), sum[:16])
}

// A hint is a hash that is cheap enough for every call, so that few calls have to work out a SHA-256.
func hint(key string) uint16 { return uint16(xxhash.Sum64String(key)) }

// hints has a bit for the hint of each concealed key in a table. A bit may outlast its key.
type hints struct {
	inUse atomic.Bool
	bits  [1 << 16 / 64]atomic.Uint64
}

// add ignores a key that isn't from Conceal.
func (h *hints) add(name string) {
	digits, ok := strings.CutPrefix(name, concealedPrefix)
	if !ok || len(digits) < hintDigits {
		return
	}
	if n, err := strconv.ParseUint(digits[:hintDigits], 16, 16); err == nil {
		h.bits[n/64].Or(1 << (n % 64))
		h.inUse.Store(true)
	}
}

func (h *hints) mayHave(key string) bool {
	if !h.inUse.Load() {
		return false
	}
	n := hint(key)
	return h.bits[n/64].Load()&(1<<(n%64)) != 0
}
