package kvsift_test

import (
	"errors"
	"io"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "kvsift"
)

// everyMethod calls each but Close with zero arguments, and hands over the error.
func everyMethod(handle any, hear func(error)) {
	value := reflect.ValueOf(handle)
	for i := range value.NumMethod() {
		method, name := value.Method(i), value.Type().Method(i).Name
		if name == "Close" || name == "Batch" {
			continue
		}
		arguments := make([]reflect.Value, method.Type().NumIn())
		for j := range arguments {
			arguments[j] = reflect.Zero(method.Type().In(j))
			if method.Type().In(j) == reflect.TypeFor[*Context]() {
				arguments[j] = reflect.ValueOf(newContext())
			}
		}
		results := method.Call(arguments)
		err, _ := results[len(results)-1].Interface().(error)
		hear(err)
	}
}

func TestEveryMethodRefusesAClosedOrMissingHandle(t *testing.T) {
	context := newContext()
	cache := newCache(context)
	sequence := filled(cache, 300)
	index, q := must(sequence.Index(0)), noise(1, 1, 1, dim).Tensor
	plan := must(NewPlan(must(context.DeviceInfo()), planShape))
	workspace := zeros[byte](must(plan.Info()).WorkspaceBytes).Tensor
	for _, handle := range []io.Closer{
		context, cache, sequence, index, plan,
		must(index.Codec()),
		must(index.Prepare(q, ScoringUnquantised)),
		must(context.NewPageFormat(indexedLayer, nil)),
		must(OpenBytes(must(sequence.Bytes(nil)))),
		must(plan.Begin(context, QueryRows{Queries: q}, &Keys{Keys: q, Values: q}, nil, workspace, floats(1, 1, dim).Tensor)),
	} {
		ok(handle.Close())
		ok(handle.Close())
		everyMethod(handle, func(err error) { fails(t, err, ErrClosed, "is closed") })
		kind := reflect.TypeOf(handle)
		for _, missing := range []any{reflect.Zero(kind).Interface(), reflect.New(kind.Elem()).Interface()} {
			everyMethod(missing, func(err error) { fails(t, err, InvalidArgument, "is nil") })
			ok(missing.(io.Closer).Close())
		}
	}
}

func TestChildrenOutliveTheirParents(t *testing.T) {
	context := newContext()
	cache := newCache(context)
	sequence := filled(cache, 300)
	before, view := answer(sequence), must(sequence.Index(0))
	ok(errors.Join(context.Close(), cache.Close()))
	equal(t, answer(sequence), before)
	ok(sequence.Close())
	query := must(view.Prepare(noise(1, 1, 1, dim).Tensor, ScoringUnquantised))
	ok(view.Scores(query, floats(1, 1, 300).Tensor))
	ok(query.Close())
	fails(t, view.Scores(query, floats(1, 1, 300).Tensor), ErrClosed, "the query is closed")
}

func TestTheCollectorClosesWhatIsForgotten(t *testing.T) {
	cache := newCache(newContext())
	must(OpenBytes(must(filled(cache, 10).Bytes(nil))))
	for tries := 0; must(cache.Usage()).Sequences > 0 && tries < 1000; tries++ {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	equal(t, must(cache.Usage()).BytesUsed, 0)
}

func TestACallInFlightHoldsOffChangesAndClose(t *testing.T) {
	cache := newCache(newContext())
	sequence := filled(cache, 300)
	var once sync.Once
	bytes := must(sequence.Bytes(&SaveOptions{Progress: func(_, _ int) error {
		once.Do(func() {
			equal(t, must(sequence.Length(0)), 300)
			ok(must(sequence.Fork()).Close())
			fails(t, sequence.Truncate(0), FailedPrecondition, "in use")
			ok(sequence.Close())
			equal(t, must(cache.Usage()).Sequences, 1)
		})
		return nil
	}}))
	equal(t, must(cache.Usage()).Sequences, 0)
	ok(must(OpenBytes(bytes)).Verify(nil))
}

func TestNothingReadsASequenceThatIsChanging(t *testing.T) {
	var view *Index
	var refusals []error
	context := must(NewContext(&ContextOptions{Threads: 2, ParallelFor: func(int, func()) {
		refusals = append(refusals, errorOf(view.Info()))
	}}))
	sequence := must(newCache(context).NewSequence())
	view = must(must(sequence.Index(0)).SelectHead(0))
	rows := noise(1, 3000, 1, dim).Tensor
	ok(sequence.Append(0, rows, rows))
	fails(t, refusals[0], FailedPrecondition, "in use")
	equal(t, must(view.Info()).Tokens, 3000)
}

func TestGoroutinesThatFightOverASequenceGetErrorsAndLoseNothing(t *testing.T) {
	cache := newCache(must(NewContext(nil)))
	common, row := filled(cache, 10), noise(1, 1, 1, dim).Tensor
	expected := answer(filled(cache, 200))
	var appended atomic.Int64
	var group sync.WaitGroup
	for range 4 {
		group.Add(1)
		go func() {
			defer group.Done()
			for range 100 {
				if err := common.Attend(0, AttendRows{row, row, row}, nil, floats(1, 1, dim).Tensor); err == nil {
					appended.Add(1)
				} else {
					fails(t, err, FailedPrecondition, "in use")
				}
			}
			runtime.GC()
			near(t, answer(filled(cache, 200)), expected, 1e-5)
		}()
	}
	group.Wait()
	equal(t, must(common.Length(0)), 10+int(appended.Load()))
}
