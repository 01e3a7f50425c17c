package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/overrides"
)

// With this variable set, the test binary is the service.
const replicaVariable = "SERVICE_TEST_REPLICA"

func TestMain(m *testing.M) {
	if os.Getenv(replicaVariable) == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It closes if the test dies.
		os.Exit(1)
	}()
	main()
}

// startReplica starts the service in a process of its own, and returns its URL.
func startReplica(t *testing.T, redisAddr string) (url string) {
	t.Helper()
	cmd := exec.Command(os.Args[0], "-listen=127.0.0.1:0", "-redis=redis://"+redisAddr, "-trusted-proxy=127.0.0.1/32", "-timeout=30s")
	cmd.Env = append(os.Environ(), replicaVariable+"=1")
	cmd.Stderr = t.Output()
	_, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		must(t, cmd.Process.Signal(os.Interrupt))
		must(t, cmd.Wait())
	})
	_, err = fmt.Fscanf(stdout, "listening on %s\n", &url)
	must(t, err)
	return url
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var client = &http.Client{Timeout: time.Minute}

// get makes a request as a proxy would for a client at address.
func get(url, address, apiKey string) (status int, body string, err error) {
	r, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	r.Header.Set("X-Forwarded-For", address)
	r.Header.Set(apiKeyHeader, apiKey)
	resp, err := client.Do(r)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

const (
	callersEach  = 8 // for each replica
	callsEach    = 25
	replicaCount = 3
	callsInAll   = replicaCount * callersEach * callsEach
)

// load calls all the replicas at once, and counts the replies by status.
func load(t *testing.T, replicas []string, path string, who func(caller int) (address, apiKey string)) map[int]int {
	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		counts = map[int]int{}
	)
	for caller := range len(replicas) * callersEach {
		address, apiKey := who(caller)
		wg.Go(func() {
			for range callsEach {
				status, _, err := get(replicas[caller%len(replicas)]+path, address, apiKey)
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				counts[status]++
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return counts
}

func TestThreeProcessesShareTheLimits(t *testing.T) {
	store := redistest.Start(t)
	var replicas []string
	for range replicaCount {
		replicas = append(replicas, startReplica(t, store.Addr))
	}
	defer client.CloseIdleConnections()

	for _, c := range []struct {
		name, path string
		who        func(caller int) (address, apiKey string)
		status     int
		limit      int64
	}{
		{"by address", "/v1/status", func(i int) (string, string) {
			return fmt.Sprintf("192.0.2.%d, 2001:db8::%x", i, i), ""
		}, 200, perAddress.Max()},
		{"guessing keys", "/v1/account", func(i int) (string, string) {
			return "203.0.113.9", fmt.Sprint("guess-", i)
		}, 401, perAddress.Max()},
		{"by key", "/v1/account", func(i int) (string, string) {
			return fmt.Sprint("198.51.100.", i), "demo-pro"
		}, 200, perKey.Max()},
		{"by plan", "/v1/account", func(i int) (string, string) {
			return fmt.Sprint("198.51.100.", i), fmt.Sprint("demo-free-", 1+i%2)
		}, 200, freeAccount.monthlyCalls},
	} {
		t.Run(c.name, func(t *testing.T) {
			want := map[int]int{c.status: int(c.limit), 429: callsInAll - int(c.limit)}
			if got := load(t, replicas, c.path, c.who); !maps.Equal(got, want) {
				t.Errorf("replies by status: %v, want %v", got, want)
			}
		})
	}

	t.Run("metrics add up", func(t *testing.T) {
		refusedByAddress := regexp.MustCompile(`(?m)^redislimit_decisions_total{degraded="false",limit="address",outcome="refused"} (\d+)$`)
		total := 0
		for _, replica := range replicas {
			_, page, err := get(replica+"/metrics", "203.0.113.9", "")
			must(t, err)
			if match := refusedByAddress.FindStringSubmatch(page); match != nil {
				n, err := strconv.Atoi(match[1])
				must(t, err)
				total += n
			}
		}
		if want := 2 * (callsInAll - int(perAddress.Max())); total != want {
			t.Errorf("the replicas count %d refusals by address, want %d", total, want)
		}
	})

	t.Run("an override and a ban reach every process", func(t *testing.T) {
		support, err := overrides.Open(t.Context(), store.Client(t), overrides.WithoutMark(), overrides.WithTimeout(time.Minute))
		must(t, err)
		defer support.Close()
		set := func(o overrides.Override) {
			must(t, support.Set(t.Context(), o))
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
				if got, _ := support.Replicas(t.Context()); got.Current == replicaCount {
					return
				}
			}
			t.Fatal("the replicas didn't report the change")
		}
		want := func(status int, wantUsage usage) {
			t.Helper()
			for _, replica := range replicas {
				if got, _, err := get(replica+"/v1/account", "192.0.2.200", "demo-free-1"); err != nil || got != status {
					t.Errorf("status %d, %v; want %d", got, err, status)
				}
			}
			var got usage
			_, page, err := get(replicas[0]+"/usage", "192.0.2.200", "demo-free-1")
			must(t, errors.Join(err, json.Unmarshal([]byte(page), &got)))
			year, month, _ := time.Now().UTC().Date()
			wantUsage.Account, wantUsage.PeriodEnd = freeAccount.id, time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
			if got != wantUsage {
				t.Errorf("usage is %+v, want %+v", got, wantUsage)
			}
		}

		want(429, usage{Used: 100, Limit: 100})
		set(overrides.Override{Key: httplimit.HeaderKey("demo-free-1"), Limit: "key", N: 1000})
		set(overrides.Override{Key: freeAccount.id, Limit: "plan", N: 500})
		want(200, usage{Used: 103, Limit: 500, Remaining: 397})
		set(overrides.Override{Key: freeAccount.id, Ban: true})
		want(429, usage{Used: 103, Limit: 500, Blocked: true})
	})

	t.Run("API keys stay out of Redis", func(t *testing.T) {
		keys, err := store.Client(t).Keys(t.Context(), "*").Result()
		must(t, err)
		if all := strings.Join(keys, " "); !strings.Contains(all, ":key:") || strings.Contains(all, "demo-") {
			t.Errorf("Redis holds %s", all)
		}
	})
}
