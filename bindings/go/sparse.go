package kvsift

import "kvsift/sys"

const (
	// WalkTokens is the length of the runs in which tokens are drawn. Each may take one too many.
	WalkTokens = sys.WalkTokens
	// LeastShareTokens is the least that a read budget given as a share comes to.
	LeastShareTokens = sys.LeastShareTokens
	// MaxSparseQueries is the most queries with which a sequence may stay sparse in one call.
	MaxSparseQueries = sys.MaxSparseQueries
)

// SparseRule says how sparse attention chooses tokens.
type SparseRule int32

// The rules.
const (
	RuleSample SparseRule = sys.RuleSample // Draw by estimated weight, and correct for that.
	RuleTopK   SparseRule = sys.RuleTopK   // Keep the largest estimates, and drop the rest.
)

// SparseOptions are the read budget of a sparse call, and its optional reports; see
// [sys.SparseOptions]. Give BudgetTokens or BudgetShare.
type SparseOptions struct {
	BudgetTokens int     // How many sealed tokens each KV head reads for a query.
	BudgetShare  float64 // The same as a share of each sequence's tokens: above 0 and at most 1.
	Seed         uint64  // With the layer, the KV head and the sequence's length, decides the draw.
	Rule         SparseRule
	Always       bool // Do not go dense merely because that would be faster.

	Dense         Tensor // Receives [count] bools, true for each sequence attended densely.
	TokensRead    Tensor // Receives [rows, qHeads] int32, the tokens that each head read.
	SampledShare  Tensor // Receives [rows, qHeads] float32, the share that rests on chance.
	Positions     Tensor // Receives [count, KVHeads, capacity] int32, the draw, padded with -1.
	Probabilities Tensor // Receives float32 in that shape, each drawn token's probability.
}

func (c *call) sparseOptions(options *SparseOptions) *sys.SparseOptions {
	if options == nil {
		return nil
	}
	return sized(c, sys.SparseOptions{
		BudgetTokens:  int64(options.BudgetTokens),
		BudgetShare:   options.BudgetShare,
		Seed:          options.Seed,
		Rule:          int64(options.Rule),
		Flags:         flag(options.Always, sys.SparseAlways),
		Dense:         c.tensor("Dense", &options.Dense),
		TokensRead:    c.tensor("TokensRead", &options.TokensRead),
		SampledShare:  c.tensor("SampledShare", &options.SampledShare),
		Positions:     c.tensor("Positions", &options.Positions),
		Probabilities: c.tensor("Probabilities", &options.Probabilities),
	})
}
