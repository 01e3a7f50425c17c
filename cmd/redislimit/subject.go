package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/redislimit/redislimit/overrides"
	"github.com/redislimit/redislimit/policy"
)

// A subject is what KEY turned out to stand for.
type subject struct {
	limit   string            // the one that was named, or empty
	keys    []string          // at least one
	secrets []string          // more keys, which must be neither stored in the clear nor printed
	stored  []stored          // what SCAN found for the keys
	member  string            // of the pool that the keys name, if --member gives one
	full    map[string]string // the keys and secrets, each before a long one is hashed
}

// find looks for a key's spellings in Redis, under one limit or, if that is empty, under all.
func (s *session) find(ctx context.Context, limit, text string) (subject, error) {
	sub, read := subject{limit: limit, full: map[string]string{}}, s.keyReader(limit)
	if s.member != "" {
		var err error
		if sub.member, err = s.memberKey(limit); err != nil {
			return sub, err
		}
		read = nil // The rules' keys are members, and KEY is the pool.
	}
	spellings, notByRules := spellingsOf(text, read)
	if len(spellings) == 0 {
		return sub, notByRules
	}
	for _, sp := range spellings {
		sub.full[sp.key] = sp.full
	}
	keys := slices.Collect(maps.Keys(sub.full))
	if err := s.tryScan(ctx, keys, limit, func(st stored) { sub.stored = append(sub.stored, st) }); err != nil {
		return sub, err
	}
	slices.SortFunc(sub.stored, func(a, b stored) int { return cmp.Or(cmp.Compare(a.state, b.state), cmp.Compare(a.key, b.key)) })
	sub.stored = slices.Compact(sub.stored)
	if limit != "" && len(sub.stored) == 0 {
		if err := s.checkLimit(ctx, limit); err != nil {
			return sub, err
		}
	}

	sub.choose(spellings, func(key string) bool {
		return slices.ContainsFunc(sub.stored, func(st stored) bool { return st.key == key }) ||
			slices.ContainsFunc(s.store.Of(key), func(o overrides.Override) bool { return o.Key == key && sub.covers(o) })
	})
	if len(sub.keys) == 0 {
		return sub, notByRules
	}
	if s.rules == nil && len(spellings) > 1 {
		s.note("With no rules file, the key was taken as %s. For another spelling write header:API_KEY, ip:ADDRESS or raw:TEXT, or give --rules.",
			strings.Join(mapped(sub.keys, spellExactly), " and "))
	}
	return sub, nil
}

// findNamed is find for the arguments LIMIT and KEY.
func (s *session) findNamed(ctx context.Context, args []string) (subject, error) {
	limit, err := s.limitName(args[0])
	if err != nil {
		return subject{}, err
	}
	return s.find(ctx, limit, args[1])
}

// choose sets the keys and the secrets.
func (sub *subject) choose(spellings []spelling, inRedis func(key string) bool) {
	anyInRedis := slices.ContainsFunc(spellings, func(sp spelling) bool { return inRedis(sp.key) })
	for _, sp := range spellings {
		switch {
		case sp.kind == certain || sp.kind == asWritten && !anyInRedis || inRedis(sp.key):
			sub.keys = append(sub.keys, sp.key)
		case sp.kind == secret || inRedis(overrides.Conceal(sp.key)):
			sub.secrets = append(sub.secrets, sp.key)
		}
	}
}

// overrideKeys returns the keys that an override for the subject is stored under.
func (sub *subject) overrideKeys() []string {
	return slices.Concat(sub.keys, mapped(sub.secrets, overrides.Conceal))
}

func (sub *subject) covers(o overrides.Override) bool {
	return sub.limit == "" || o.Limit == "" || o.Limit == sub.limit
}

// overridesOf returns the overrides and bans that apply to a subject.
func (s *session) overridesOf(sub subject) (list []overrides.Override) {
	for _, key := range slices.Concat(sub.keys, sub.secrets, []string{sub.member}) {
		for _, o := range s.store.Of(key) {
			if sub.covers(o) {
				list = append(list, o)
			}
		}
	}
	return list
}

// definitionsFor returns the rules' limits that a subject is about.
func (s *session) definitionsFor(sub subject) []*policy.Definition {
	if def := s.definition(sub.limit); def != nil {
		return []*policy.Definition{def}
	}
	if s.rules != nil && sub.limit == "" {
		return s.rules.Definitions()
	}
	return nil
}

func (s *session) spellAll(sub subject) string {
	return strings.Join(mapped(sub.keys, func(key string) string { return printable(s.spell(key, sub.limit)) }), " or ")
}

// mapped never returns nil, so that JSON has [] for an empty list.
func mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
