package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// PlanShape describes the calls that a plan is for.
type PlanShape struct {
	MaxBatch   int    // The most sequences.
	MaxQueries int    // The most queries in a sequence; 1 by default.
	MaxKeys    int    // The most keys in a sequence.
	QHeads     int    // A multiple of KVHeads.
	KVHeads    int    // 1 to 1,024.
	KeyDim     int    // 1 to 1,024.
	ValueDim   int    // Likewise; KeyDim by default.
	Keys       string // The keys' type, such as "f16", or the format of any sealed pages.
	Values     string // Likewise; as Keys by default.
	Window     int    // If known, the calls' window.

	// For runs with AttendOptions.Sparse, their largest read budget: one of these two.
	BudgetTokens int
	BudgetShare  float64
	MaxListed    int // For runs with Keys.Positions, their largest width.

	// As in AttendOptions, for every run.
	Splits               int
	Precision            Precision
	Deterministic, Naive bool
	Hopper               bool // On an NVIDIA Hopper GPU, use FlashAttention-3 where it applies.
}

// PlanInfo is what [Plan.Info] reports.
type PlanInfo struct {
	MaxBatch, MaxQueries, MaxKeys int

	Kernel         string // The kernel that was chosen.
	WorkspaceBytes int    // What a run needs.
	Splits         int    // The split-K count for a full batch at the longest lengths.
	MaxSplits      int    // No run splits further.
	Parts          int    // On a CPU, how many parts a Run has; otherwise 0.
	WavesPerEU     int    // On an AMD GPU, the kernel's occupancy hint; otherwise 0.
}

// Plan is a kernel and its limits, chosen ahead of time. Runs at once need a workspace each.
type Plan handle

// NewPlan makes a plan.
func NewPlan(device DeviceInfo, shape PlanShape) (_ *Plan, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.PlanShape{
		MaxBatch:   int64(shape.MaxBatch),
		MaxQueries: int64(shape.MaxQueries),
		MaxKeys:    int64(shape.MaxKeys),
		QHeads:     int64(shape.QHeads),
		KVHeads:    int64(shape.KVHeads),
		KeyDim:     int64(shape.KeyDim),
		ValueDim:   int64(shape.ValueDim),
		Keys:       c.text("Keys", shape.Keys),
		Values:     c.optionalText("Values", shape.Values),
		Window:     int64(shape.Window),
		Splits:     int64(shape.Splits),
		Precision:  int64(shape.Precision),
		Flags: flag(shape.Deterministic, sys.AttendDeterministic) | flag(shape.Naive, sys.AttendNaive) |
			flag(shape.Hopper, sys.AttendHopper),
		BudgetTokens: int64(shape.BudgetTokens),
		BudgetShare:  shape.BudgetShare,
		MaxListed:    int64(shape.MaxListed),
	})
	made := newValue[*sys.Plan](c)
	c.check(sys.PlanCreate(c.deviceInfo(device), raw, made))
	return (*Plan)(c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.PlanDestroy((*sys.Plan)(p)) })), nil
}

func (c *call) plan(plan *Plan) *sys.Plan { return (*sys.Plan)(c.use("plan", (*handle)(plan))) }

// Close frees the plan.
func (plan *Plan) Close() error { return (*handle)(plan).close() }

// Info describes the plan.
func (plan *Plan) Info() (_ PlanInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.PlanInfo{})
	c.check(sys.PlanGetInfo(c.plan(plan), raw))
	return PlanInfo{
		MaxBatch:       int(raw.MaxBatch),
		MaxQueries:     int(raw.MaxQueries),
		MaxKeys:        int(raw.MaxKeys),
		Kernel:         goText(raw.Kernel),
		WorkspaceBytes: int(raw.WorkspaceBytes),
		Splits:         int(raw.Splits),
		MaxSplits:      int(raw.MaxSplits),
		Parts:          int(raw.Parts),
		WavesPerEU:     int(raw.WavesPerEu),
	}, nil
}

// Run is [Context.Attention] within the plan's limits, without allocating. The workspace is at
// least [WorkspaceBytes] bytes.
func (plan *Plan) Run(context *Context, rows QueryRows, keys *Keys, options *AttendOptions, workspace, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.PlanRun(c.context(context), c.plan(plan),
		c.tensor("queries", &rows.Queries), c.tensor("offsets", &rows.Offsets), c.keys(keys),
		c.attendOptions(options, notOnCache), c.tensor("workspace", &workspace), c.tensor("output", &output), c.stream()))
	return nil
}

// Run is a call that has been begun. The output is whole once each of the plan's Parts has been
// run. Until then nothing else may write to any of its tensors, the workspace least of all.
type Run handle

type begunRun struct {
	plan      *sys.Plan
	workspace *sys.Tensor
}

// Begin checks the arguments of [Plan.Run], and leaves the work to the caller's goroutines.
func (plan *Plan) Begin(context *Context, rows QueryRows, keys *Keys, options *AttendOptions, workspace, output Tensor) (_ *Run, err error) {
	c := begin()
	defer c.end(&err)
	rawContext, begun := c.context(context), newValue[begunRun](c)
	*begun = begunRun{c.plan(plan), c.tensor("workspace", &workspace)}
	c.check(sys.PlanBegin(rawContext, begun.plan,
		c.tensor("queries", &rows.Queries), c.tensor("offsets", &rows.Offsets), c.keys(keys),
		c.attendOptions(options, notOnCache), begun.workspace, c.tensor("output", &output)))
	c.isKept = true
	return (*Run)(c.adopt(unsafe.Pointer(begun), func(unsafe.Pointer) { c.release() })), nil
}

// RunPart runs one part on the calling goroutine. Parts run in any order or at once.
func (run *Run) RunPart(part int) (err error) {
	c := begin()
	defer c.end(&err)
	begun := (*begunRun)(c.use("run", (*handle)(run)))
	c.check(sys.PlanRunPart(begun.plan, begun.workspace, int64(part)))
	return nil
}

// Close lets go of the run's tensors and handles.
func (run *Run) Close() error { return (*handle)(run).close() }
