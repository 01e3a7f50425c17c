package script

import "testing"

func TestAKeysNameReadsBack(t *testing.T) {
	for _, state := range []State{
		{Name: "api", Code: "t", Period: 1e6},
		{Name: "A_b.c-9", Code: "l", Period: 1500, Shadow: true},
		{Name: "a", Code: "s", Period: 400 * 86400e6},
		{Name: "a", Code: "w", Period: 60e6, Precision: 250e3},
		{Name: "a", Code: "qd"},
		{Name: "a", Code: "qw", Zone: "-18000"},
		{Name: "a", Code: "qm31", Zone: "America/Port-au-Prince", Shadow: true},
		{Name: "a", Code: "qd", Zone: "odd}:name@\n"},
	} {
		for _, key := range []string{"alice", "a}:b:t1s", "{%7B}", "\xff\n"} {
			redisKey := string(state.AppendSuffix([]byte(KeyStart("my:rl") + Tag(key))))
			gotKey, name, isKey := SplitKey("my:rl", redisKey)
			if got, ok := ParseState(name); !isKey || !ok || got != state || gotKey != key {
				t.Errorf("%q: got %q and %+v", redisKey, gotKey, got)
			}
		}
	}
}

func TestOtherNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", ":probe", "api", "api:", "api:t", "api:t0s", "api:t60s", "api:t01s", "api:t1y", "api:w1m/", "api:t99999999999999d", "a b:t1s"} {
		if state, ok := ParseState(name); ok {
			t.Errorf("%q: got %+v", name, state)
		}
	}
	for _, redisKey := range []string{"rl:overrides", "other:{a}:api:t1s", "rl:{a", "rl:{}:api:t1s"} {
		if _, _, ok := SplitKey("rl", redisKey); ok {
			t.Errorf("%q was split", redisKey)
		}
	}
}
