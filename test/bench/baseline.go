package main

import (
	"context"
	"log"
	"slices"
)

// variant is an operation, asked for in some form.
type variant struct {
	operation
	// manner ends the operation's name.
	manner, accept, query string
}

const (
	protobufType = "application/vnd.kubernetes.protobuf"
	tableType    = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

// uncached are reads that cached JSON cannot answer alone.
var uncached = []variant{
	{operation{"get", configMaps}, " as protobuf", protobufType, ""},
	{operation{"list", configMaps}, " as protobuf", protobufType, ""},
	{operation{"list", configMaps}, " as a table", tableType, ""},
	{operation{"list", configMaps}, " by label", jsonType, "?labelSelector=app%3Dbench"},
	{operation{"list", widgets}, " by label", jsonType, "?labelSelector=app%3Dbench"},
}

func (v variant) String() string { return v.operation.String() + v.manner }

func (v variant) on(s *server) contender {
	plain := v.operation.on(s)
	return contender{v.String(), s, func(n int) request {
		r := plain.work(n)
		r.path, r.accept = r.path+v.query, v.accept
		return r
	}}
}

// againstBaseline compares what requests cost with another build of warren.
func (b *bench) againstBaseline(ctx context.Context) error {
	if b.baseline == "" {
		log.Println("skipped, for want of -baseline")
		return nil
	}
	current, err := b.startPopulated(ctx, b.scaled(10_000))
	if err != nil {
		return err
	}
	other := *b
	other.warren = b.baseline
	baseline, err := other.startPopulated(ctx, b.scaled(10_000))
	if err != nil {
		return err
	}
	variants := slices.Clone(uncached)
	for _, o := range operations {
		variants = append(variants, variant{operation: o})
	}
	for _, v := range variants {
		if !b.match.MatchString(v.String()) {
			continue
		}
		before := v.on(baseline)
		before.name += " baseline"
		cost, base, err := b.compare(ctx, v.on(current), before)
		if err != nil {
			return err
		}
		within(&b.report, v.String()+", against the baseline: CPU", cost, base, 1.1)
	}
	return nil
}
