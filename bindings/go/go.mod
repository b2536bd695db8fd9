module kvsift

go 1.22
