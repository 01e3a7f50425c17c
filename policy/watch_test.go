package policy_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func rename(t *testing.T, path, text string) {
	t.Helper()
	write(t, path+".new", text)
	must(t, os.Rename(path+".new", path))
}

// mount does what Kubernetes does to a ConfigMap's volume.
func mount(t *testing.T, path, text string) {
	t.Helper()
	dir, name := filepath.Split(path)
	data, err := os.MkdirTemp(dir, "..")
	must(t, err)
	write(t, filepath.Join(data, name), text)
	old, _ := os.Readlink(dir + "..data") // The first time, there is none.
	must(t, os.Symlink(data, dir+"..data_tmp"))
	must(t, os.Rename(dir+"..data_tmp", dir+"..data"))
	must(t, os.RemoveAll(old))
	if _, err := os.Lstat(path); err != nil {
		must(t, os.Symlink(filepath.Join("..data", name), path))
	}
}

type saver func(t *testing.T, path, text string)

// A watched is a file under watch, in a synctest bubble.
type watched struct {
	*policy.Watcher
	t    *testing.T
	path string
	log  strings.Builder
}

func watch(t *testing.T, save saver, text string) *watched {
	t.Helper()
	w := &watched{t: t, path: filepath.Join(t.TempDir(), "rules.yaml")}
	save(t, w.path, text)
	var err error
	w.Watcher, err = policy.Watch(t.Context(), w.path, slog.New(slog.NewTextHandler(&w.log, nil)))
	must(t, err)
	return w
}

// change reports whether the new text is in force a second later.
func (w *watched) change(save saver, text string) bool {
	w.t.Helper()
	before := w.Rules()
	save(w.t, w.path, text)
	time.Sleep(time.Second)
	synctest.Wait()
	return w.Rules() != before
}

func TestReloadKeepsWhatWasUsed(t *testing.T) {
	for name, save := range map[string]saver{"write": write, "rename": rename, "symlink": mount} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				allowing := func(n int) string {
					return strings.Replace(sample(t), "5/15m, penalty: 1h", fmt.Sprintf("%d/15m", n), 1)
				}
				w := watch(t, save, allowing(1))
				status := limited(t, w.Middleware)
				for n := 1; n <= 3; n++ {
					got := []int{status(request("POST /login", client)), status(request("POST /login", client))}
					if !slices.Equal(got, []int{200, 429}) {
						t.Fatalf("at a limit of %d, got %v", n, got)
					}
					w.change(save, allowing(n+1))
				}
			})
		})
	}
}

func TestBadFileLeavesTheOldRules(t *testing.T) {
	remove := func(t *testing.T, path, _ string) { must(t, os.Remove(path)) }
	for cause, c := range map[string]struct {
		save saver
		text string
	}{
		"line 3: unknown field": {write, strings.Replace(sample(t), "burst", "brust", 1)},
		"the file is empty":     {write, ""},
		"no such file":          {remove, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := watch(t, write, sample(t))
			if w.change(c.save, c.text) || w.Err() == nil {
				t.Errorf("%s: the rules changed", cause)
			}
			time.Sleep(time.Minute)
			synctest.Wait()
			if log := w.log.String(); strings.Count(log, cause) != 1 {
				t.Errorf("the log should say %q once:\n%s", cause, log)
			}
			if !w.change(write, sample(t)) || w.Err() != nil {
				t.Errorf("%s: did not recover: %v", cause, w.Err())
			}
		})
	}
}

func TestNoPrefixOfAMarkedFileIsLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, next := watch(t, write, sample(t)+"...\n"), plans+"...\r\n# the end\n"
		for end := range len(plans) + len("...") {
			if w.change(write, next[:end]) {
				t.Fatalf("loaded\n%s", next[:end])
			}
		}
		if !w.change(write, next) {
			t.Errorf("the whole file was refused: %v", w.Err())
		}
	})
}

func TestEndMarkerIsNeededOnceItIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if w := watch(t, write, sample(t)+"...\n"); w.change(rename, sample(t)) || !strings.Contains(w.log.String(), "end marker") {
			t.Errorf("a file without the marker was loaded:\n%s", &w.log)
		}
	})
}

func TestRunningAndNewReplicasAgreeOnARemoval(t *testing.T) {
	const overrides = "limits:\n  api:\n    algorithm: fixed_window\n    rate: 1/s\n    overrides:\n      a: {rate: 2/s}\n      b: {rate: 3/s}\n"
	for _, c := range []struct{ text, from string }{
		{sample(t), "  - match: /\n"},
		{sample(t), "routes:"},
		{overrides, "      b:"},
	} {
		synctest.Test(t, func(t *testing.T) {
			rest, _, _ := strings.Cut(c.text, c.from)
			if w := watch(t, write, c.text); !w.change(write, rest) {
				t.Errorf("without %q: %v", c.from, w.Err())
			}
		})
	}
}

func TestWatchNeedsAGoodFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if _, err := policy.Watch(t.Context(), path, nil); err == nil {
		t.Error("watched a missing file")
	}
	write(t, path, "limits: 1")
	if _, err := policy.Watch(t.Context(), path, nil); err == nil {
		t.Error("watched an invalid file")
	}
}
