package transport

import "testing"

func TestUndeclaredKeysAreOnOnlyForKnownVersions(t *testing.T) {
	for version, want := range map[string]bool{
		"6": true, "7.0.15": true, "8.4.0": true, "9.0.0": false, "10.1.0": false, "255.255.255": false, "df-v1.30": false, "": false,
	} {
		if got := migratesSafely(version); got != want {
			t.Errorf("version %q: got %t, want %t", version, got, want)
		}
	}
}
