// LLM keeps each user within a budget of requests, concurrent calls, and tokens
// for the minute and the month. A call is charged an estimate before it starts,
// more if its answer streams on past that, and in the end what it did use.
//
//	go run ./examples/llm -redis localhost:6379
package main

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"log"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

// shout stands in for a model. It spends 1,000 tokens on each word.
func shout(_ context.Context, req request) iter.Seq2[chunk, error] {
	return func(yield func(chunk, error) bool) {
		for word := range strings.FieldsSeq(req.prompt) {
			if !yield(chunk{text: strings.ToUpper(word) + " ", tokens: 1_000}, nil) {
				return
			}
		}
	}
}

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	flag.Parse()

	limiter, err := redislimit.New(redis.NewClient(&redis.Options{Addr: *addr}))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	ctx := context.Background()
	for _, req := range []request{
		{user: "user-1", prompt: "one two", maxTokens: 4_000},
		{user: "user-1", prompt: "with no cap this runs past its estimate"},
		{user: "user-1", prompt: "more"},
	} {
		if err := answer(ctx, limiter, req, shout, func(text string) { fmt.Print(text) }); err != nil {
			fmt.Print(err, " ")
		}
		if d, err := limiter.Peek(ctx, req.user, perMonth); err == nil {
			fmt.Printf("(%d used this month)\n", d.Used)
		}
	}
}
