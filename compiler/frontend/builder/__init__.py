"""What every source format is converted with: values, tensor operations, sizes, branches and loops."""
