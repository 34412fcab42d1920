package objectstore_test

import (
	"context"
	"slices"
	"testing"

	"k8s.io/apiserver/pkg/storage"
	stock "k8s.io/apiserver/pkg/storage/testing"
)

// TestTheStockStorageContract runs the suite that Kubernetes holds its own
// storage to. These functions of it are left out:
//
// They need a value transformer, or the deletion of corrupt objects that goes
// with one, and Storage has neither:
//   - RunTestGuaranteedUpdate (TestAnUpdateWritesOnlyWhatItMayAndMust has its other cases)
//   - RunTestGuaranteedUpdateChecksStoredData
//   - RunTestTransformationFailure
//   - RunTestListResourceVersionMatch
//   - RunTestGetListWithErrorAggregation, RunTestGetListWithoutErrorAggregation
//   - RunTestDeleteExpectedTransformOrDecodeError and the two RunTestDelete…MissingExpectedTransformOrDecodeError
//   - RunTestWatchError, RunWatchErrorIsBlockingFurtherEvents, RunTestWatchWithUnsafeDelete
//
// They test what only the stock watch cache asks for, which warren does not run:
//   - RunTestStats
//   - RunTestCompactRevision
//   - RunOptionalTestProgressNotify
//
// RunTestDelayedWatchDelivery wants each watch to buffer ten decoded objects, which a tenant could fill memory with.
func TestTheStockStorageContract(t *testing.T) {
	plain := map[string]func(context.Context, *testing.T, storage.Interface){
		"CreateWithTTL":                              stock.RunTestCreateWithTTL,
		"CreateWithKeyExist":                         stock.RunTestCreateWithKeyExist,
		"Get":                                        stock.RunTestGet,
		"KeySchema":                                  stock.RunTestKeySchema,
		"UnconditionalDelete":                        stock.RunTestUnconditionalDelete,
		"ConditionalDelete":                          stock.RunTestConditionalDelete,
		"DeleteWithSuggestion":                       stock.RunTestDeleteWithSuggestion,
		"DeleteWithSuggestionAndConflict":            stock.RunTestDeleteWithSuggestionAndConflict,
		"DeleteWithConflict":                         stock.RunTestDeleteWithConflict,
		"DeleteWithSuggestionOfDeletedObject":        stock.RunTestDeleteWithSuggestionOfDeletedObject,
		"ValidateDeletionWithSuggestion":             stock.RunTestValidateDeletionWithSuggestion,
		"ValidateDeletionWithOnlySuggestionValid":    stock.RunTestValidateDeletionWithOnlySuggestionValid,
		"PreconditionalDeleteWithSuggestion":         stock.RunTestPreconditionalDeleteWithSuggestion,
		"PreconditionalDeleteWithOnlySuggestionPass": stock.RunTestPreconditionalDeleteWithOnlySuggestionPass,
		"GuaranteedUpdateWithTTL":                    stock.RunTestGuaranteedUpdateWithTTL,
		"GuaranteedUpdateWithConflict":               stock.RunTestGuaranteedUpdateWithConflict,
		"GuaranteedUpdateWithSuggestionAndConflict":  stock.RunTestGuaranteedUpdateWithSuggestionAndConflict,
		"GetListRecursivePrefix":                     stock.RunTestGetListRecursivePrefix,
		"ListPaging":                                 stock.RunTestListPaging,
		"NamespaceScopedList":                        stock.RunTestNamespaceScopedList,
		"Watch":                                      stock.RunTestWatch,
		"DeleteTriggerWatch":                         stock.RunTestDeleteTriggerWatch,
		"WatchFromNonZero":                           stock.RunTestWatchFromNonZero,
		"WatchContextCancel":                         stock.RunTestWatchContextCancel,
		"WatchInitializationSignal":                  stock.RunTestWatchInitializationSignal,
		"WatcherTimeout":                             stock.RunTestWatcherTimeout,
		"WatchDeleteEventObjectHaveLatestRV":         stock.RunTestWatchDeleteEventObjectHaveLatestRV,
		"ClusterScopedWatch":                         stock.RunTestClusterScopedWatch,
		"NamespaceScopedWatch":                       stock.RunTestNamespaceScopedWatch,
		"WatchBookmarksWithCorrectResourceVersion":   stock.RunTestOptionalWatchBookmarksWithCorrectResourceVersion,
		"SendInitialEventsBackwardCompatibility":     stock.RunSendInitialEventsBackwardCompatibility,
		"WatchSemantics":                             stock.RunWatchSemantics,
		"WatchSemanticInitialEventsExtended":         stock.RunWatchSemanticInitialEventsExtended,
		"WatchListMatchSingle":                       stock.RunWatchListMatchSingle,
	}
	type check = func(context.Context, *testing.T, *pods)
	checks := map[string]check{
		"Create": func(ctx context.Context, t *testing.T, p *pods) { stock.RunTestCreate(ctx, t, p, p.checkStored) },
		"List": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestList(ctx, t, inStockWords{p, p.stockStorage(t)}, p.compact, false, nil)
		},
		"ConsistentList": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestConsistentList(ctx, t, p, p.writeElsewhere, false, true, false)
		},
		"GetListNonRecursive": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestGetListNonRecursive(ctx, t, p.writeElsewhere, p)
		},
		"ListContinuation": func(ctx context.Context, t *testing.T, p *pods) { stock.RunTestListContinuation(ctx, t, p, nil) },
		"ListPaginationRareObject": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestListPaginationRareObject(ctx, t, p, nil)
		},
		"ListContinuationWithFilter": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestListContinuationWithFilter(ctx, t, p, nil)
		},
		"ListInconsistentContinuation": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestListInconsistentContinuation(ctx, t, inStockWords{p, p.stockStorage(t)}, p.compact)
		},
		"WatchFromZero": func(ctx context.Context, t *testing.T, p *pods) {
			// Watches read the store's own history, which a compaction drops only at the next start.
			stock.RunTestWatchFromZero(ctx, t, p, func(ctx context.Context, t *testing.T, version string) {
				p.compact(ctx, t, version)
				p.open(t)
			})
		},
		"WatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, p *pods) {
			stock.RunTestWatchDispatchBookmarkEvents(ctx, t, p, true)
		},
	}
	for name, run := range plain {
		checks[name] = func(ctx context.Context, t *testing.T, p *pods) { run(ctx, t, p) }
	}
	// Get races the expiry of its own object, and the others set a feature gate.
	alone := []string{"Get", "WatchSemantics", "WatchSemanticInitialEventsExtended", "WatchListMatchSingle"}
	for name, run := range checks {
		t.Run(name, func(t *testing.T) {
			if !slices.Contains(alone, name) {
				t.Parallel()
			}
			run(t.Context(), t, newPods(t))
		})
	}
}
